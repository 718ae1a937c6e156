//! Assuming the cloud config's `RoleARN`.
//!
//! The SDK's own provider cannot add the headers that let a role's trust policy guard against a
//! confused deputy.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, future};

use crate::config::Role;

#[derive(Debug)]
pub(super) struct AssumedRole {
    pub sts: aws_sdk_sts::Client,
    pub role: Role,
}

impl AssumedRole {
    async fn assume(&self) -> provider::Result {
        let Role { arn, account, source_arn } = self.role.clone();
        let request = self.sts.assume_role().role_arn(arn).role_session_name("evenkeel");
        let request = request.customize().map_request(move |mut request| {
            request.headers_mut().try_insert("x-amz-source-account", account.clone())?;
            if let Some(source_arn) = &source_arn {
                request.headers_mut().try_insert("x-amz-source-arn", source_arn.clone())?;
            }
            Ok::<_, aws_smithy_runtime_api::http::HttpError>(request)
        });
        let reply = request.send().await.map_err(CredentialsError::provider_error)?;
        let keys = reply
            .credentials
            .ok_or_else(|| CredentialsError::unhandled("STS returned no credentials"))?;
        let expiry = SystemTime::try_from(keys.expiration).map_err(CredentialsError::unhandled)?;
        Ok(Credentials::new(
            keys.access_key_id,
            keys.secret_access_key,
            Some(keys.session_token),
            Some(expiry),
            "RoleARN",
        ))
    }
}

impl ProvideCredentials for AssumedRole {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.assume())
    }
}
