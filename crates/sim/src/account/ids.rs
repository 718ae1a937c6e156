//! Ids that look random, yet depend only on the seed and on how many of their kind came before.

use std::{collections::BTreeMap, net::Ipv4Addr};

use fastrand::Rng;

pub(crate) struct Ids {
    seed: u64,
    streams: BTreeMap<&'static str, Rng>,
    /// The next free offset in each address range.
    offsets: BTreeMap<String, u32>,
}

impl Ids {
    pub fn new(seed: u64) -> Self {
        Self { seed, streams: BTreeMap::new(), offsets: BTreeMap::new() }
    }

    pub fn stream(&mut self, kind: &'static str) -> &mut Rng {
        let mix = |seed: u64, byte: u8| Rng::with_seed(seed ^ u64::from(byte)).u64(..);
        self.streams
            .entry(kind)
            .or_insert_with(|| Rng::with_seed(kind.bytes().fold(self.seed, mix)))
    }

    /// Sixteen hex digits.
    pub fn hex(&mut self, kind: &'static str) -> String {
        format!("{:016x}", self.stream(kind).u64(..))
    }

    /// An EC2 id, such as `sg-0a1b2c3d4e5f60718`.
    pub fn next(&mut self, prefix: &'static str) -> String {
        format!("{prefix}-0{}", self.hex(prefix))
    }

    pub fn mac(&mut self) -> String {
        let rng = self.stream("mac");
        let octets: Vec<_> = (0..5).map(|_| format!("{:02x}", rng.u8(..))).collect();
        format!("02:{}", octets.join(":"))
    }

    /// From the range reserved for benchmarks, which leads nowhere.
    pub fn public_ip(&mut self) -> Ipv4Addr {
        self.address("public", Ipv4Addr::new(198, 18, 0, 0))
    }

    /// The next address of the named range. AWS reserves the first four of a subnet.
    pub fn address(&mut self, range: &str, network: Ipv4Addr) -> Ipv4Addr {
        let offset = self.offsets.entry(range.to_owned()).or_insert(3);
        *offset += 1;
        Ipv4Addr::from_bits(network.to_bits() + *offset)
    }
}
