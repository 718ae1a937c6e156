//! The port's certificate, protocol versions and cipher suites.
//!
//! The flags can only narrow what rustls offers: TLS 1.2 and 1.3, with forward secrecy and AEAD.

use std::fs;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::crypto::aws_lc_rs::{cipher_suite as suite, default_provider};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{ServerConfig, SupportedCipherSuite};
use tokio_rustls::TlsAcceptor;

use crate::flags::ServingFlags;

const RELOAD_PERIOD: Duration = Duration::from_secs(10);

/// Names that Go takes for suites that rustls lacks, after `TLS_`. Listing one allows it, and
/// allowing is not requiring, so they are passed over.
const WEAKER_SUITES: [&str; 16] = [
    "ECDHE_ECDSA_WITH_AES_128_CBC_SHA",
    "ECDHE_ECDSA_WITH_AES_128_CBC_SHA256",
    "ECDHE_ECDSA_WITH_AES_256_CBC_SHA",
    "ECDHE_ECDSA_WITH_RC4_128_SHA",
    "ECDHE_RSA_WITH_3DES_EDE_CBC_SHA",
    "ECDHE_RSA_WITH_AES_128_CBC_SHA",
    "ECDHE_RSA_WITH_AES_128_CBC_SHA256",
    "ECDHE_RSA_WITH_AES_256_CBC_SHA",
    "ECDHE_RSA_WITH_RC4_128_SHA",
    "RSA_WITH_3DES_EDE_CBC_SHA",
    "RSA_WITH_AES_128_CBC_SHA",
    "RSA_WITH_AES_128_CBC_SHA256",
    "RSA_WITH_AES_128_GCM_SHA256",
    "RSA_WITH_AES_256_CBC_SHA",
    "RSA_WITH_AES_256_GCM_SHA384",
    "RSA_WITH_RC4_128_SHA",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TlsVersion {
    UpTo12,
    V13,
}

impl FromStr for TlsVersion {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "VersionTLS10" | "VersionTLS11" | "VersionTLS12" => Ok(Self::UpTo12),
            "VersionTLS13" => Ok(Self::V13),
            _ => Err("expected VersionTLS12 or VersionTLS13"),
        }
    }
}

/// `None` for one of the weaker suites.
#[derive(Clone, Copy, Debug)]
pub struct CipherSuite(Option<SupportedCipherSuite>);

impl FromStr for CipherSuite {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let unknown = "expected a suite such as TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256";
        let name = text.trim().strip_prefix("TLS_").ok_or(unknown)?;
        // Go also knows the ChaCha20 suites by their names before the standard.
        let name = name.replace("POLY1305_SHA256", "POLY1305");
        Ok(Self(Some(match name.as_str() {
            "AES_128_GCM_SHA256" => suite::TLS13_AES_128_GCM_SHA256,
            "AES_256_GCM_SHA384" => suite::TLS13_AES_256_GCM_SHA384,
            "CHACHA20_POLY1305" => suite::TLS13_CHACHA20_POLY1305_SHA256,
            "ECDHE_ECDSA_WITH_AES_128_GCM_SHA256" => suite::TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256,
            "ECDHE_ECDSA_WITH_AES_256_GCM_SHA384" => suite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384,
            "ECDHE_ECDSA_WITH_CHACHA20_POLY1305" => {
                suite::TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256
            }
            "ECDHE_RSA_WITH_AES_128_GCM_SHA256" => suite::TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256,
            "ECDHE_RSA_WITH_AES_256_GCM_SHA384" => suite::TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384,
            "ECDHE_RSA_WITH_CHACHA20_POLY1305" => {
                suite::TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256
            }
            name if WEAKER_SUITES.contains(&name) => return Ok(Self(None)),
            _ => return Err(unknown),
        })))
    }
}

pub fn acceptor(flags: &ServingFlags) -> Result<TlsAcceptor> {
    let certificate = match (&flags.tls_cert_file, &flags.tls_private_key_file) {
        (Some(chain), Some(key)) => Certificate::follow(chain.clone(), key.clone())?,
        _ => Certificate::self_signed()?,
    };
    let listed: Vec<_> = flags.tls_cipher_suites.iter().flatten().copied().collect();
    if listed.iter().any(|suite| suite.0.is_none()) {
        tracing::info!("passing over the --tls-cipher-suites that lack forward secrecy or AEAD");
    }
    let cipher_suites = cipher_suites(flags.tls_min_version, &listed);
    let has_tls12 = cipher_suites.iter().any(|suite| suite.tls13().is_none());
    let versions = if has_tls12 { rustls::ALL_VERSIONS } else { &[&rustls::version::TLS13] };
    let provider = CryptoProvider { cipher_suites, ..default_provider() };
    let config = ServerConfig::builder_with_provider(Arc::new(provider))
        .with_protocol_versions(versions)?
        .with_no_client_auth()
        .with_cert_resolver(certificate);
    Ok(Arc::new(config).into())
}

/// Go applies the list to TLS 1.2 alone, so one that names no 1.3 suite leaves them all on.
fn cipher_suites(minimum: Option<TlsVersion>, listed: &[CipherSuite]) -> Vec<SupportedCipherSuite> {
    let named: Vec<_> = listed.iter().filter_map(|suite| suite.0).collect();
    let names_tls13 = named.iter().any(|suite| suite.tls13().is_some());
    let mut suites = default_provider().cipher_suites;
    suites.retain(|suite| match suite.tls13() {
        Some(_) => !names_tls13 || named.contains(suite),
        None => minimum != Some(TlsVersion::V13) && (listed.is_empty() || named.contains(suite)),
    });
    suites
}

#[derive(Debug)]
struct Certificate(Mutex<Arc<CertifiedKey>>);

impl Certificate {
    fn new(key: CertifiedKey) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Arc::new(key))))
    }

    fn self_signed() -> Result<Arc<Self>> {
        let made =
            rcgen::generate_simple_self_signed(["localhost", "127.0.0.1"].map(String::from))?;
        let (chain, key) = (vec![made.cert.into()], made.signing_key.into());
        Ok(Self::new(CertifiedKey::from_der(chain, key, &default_provider())?))
    }

    /// Reads the files now, and again every so often. Half a rotation keeps the last good pair.
    fn follow(chain: PathBuf, key: PathBuf) -> Result<Arc<Self>> {
        let certificate = Self::new(load(&chain, &key)?);
        let current = certificate.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(RELOAD_PERIOD).await;
                match load(&chain, &key) {
                    Ok(new) if new.cert == current.0.lock().cert => {}
                    Ok(new) => {
                        *current.0.lock() = Arc::new(new);
                        tracing::info!("loaded a new serving certificate");
                    }
                    Err(error) => tracing::warn!("keeping the old serving certificate: {error:#}"),
                }
            }
        });
        Ok(certificate)
    }
}

impl ResolvesServerCert for Certificate {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().clone())
    }
}

/// The PEM parser's errors are dropped, because they quote the file.
fn load(chain: &Path, key: &Path) -> Result<CertifiedKey> {
    let read =
        |path: &Path| fs::read(path).with_context(|| format!("cannot read {}", path.display()));
    let certificates: Option<Vec<_>> =
        CertificateDer::pem_slice_iter(&read(chain)?).map(Result::ok).collect();
    let certificates = certificates
        .filter(|certificates| !certificates.is_empty())
        .with_context(|| format!("{} is not a certificate in PEM", chain.display()))?;
    let private = PrivateKeyDer::from_pem_slice(&read(key)?)
        .ok()
        .with_context(|| format!("{} is not an unencrypted key in PEM", key.display()))?;
    CertifiedKey::from_der(certificates, private, &default_provider())
        .with_context(|| format!("cannot use {} with {}", key.display(), chain.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many suites of TLS 1.2 and of 1.3 are offered.
    fn offered(minimum: &str, list: &[&str]) -> (usize, usize) {
        let listed: Vec<_> = list.iter().map(|name| name.parse().unwrap()).collect();
        let suites = cipher_suites(Some(minimum.parse().unwrap()), &listed);
        let tls13 = suites.iter().filter(|suite| suite.tls13().is_some()).count();
        (suites.len() - tls13, tls13)
    }

    #[test]
    fn the_flags_only_narrow_what_is_offered() {
        let (chacha, weak) = ("TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305", "TLS_RSA_WITH_RC4_128_SHA");
        assert_eq!(offered("VersionTLS10", &[]), (6, 3));
        assert_eq!(offered("VersionTLS13", &[chacha]), (0, 3));
        assert_eq!(offered("VersionTLS12", &[chacha, weak]), (1, 3));
        assert_eq!(offered("VersionTLS12", &[weak]), (0, 3));
        assert_eq!(offered("VersionTLS12", &["TLS_CHACHA20_POLY1305_SHA256"]), (0, 1));
    }

    #[tokio::test(start_paused = true)]
    async fn a_rotated_certificate_is_served_once_its_key_has_arrived() -> Result<()> {
        let folder = tempfile::tempdir()?;
        let (chain, key) = (folder.path().join("tls.crt"), folder.path().join("tls.key"));
        let old = rcgen::generate_simple_self_signed(["old".to_owned()])?;
        let new = rcgen::generate_simple_self_signed(["new".to_owned()])?;
        fs::write(&chain, old.cert.pem())?;
        fs::write(&key, old.signing_key.serialize_pem())?;
        let certificate = Certificate::follow(chain.clone(), key.clone())?;

        fs::write(&chain, new.cert.pem())?;
        tokio::time::sleep(2 * RELOAD_PERIOD).await;
        assert_eq!(certificate.0.lock().cert[0], *old.cert.der());

        fs::write(&key, new.signing_key.serialize_pem())?;
        tokio::time::sleep(2 * RELOAD_PERIOD).await;
        assert_eq!(certificate.0.lock().cert[0], *new.cert.der());
        Ok(())
    }
}
