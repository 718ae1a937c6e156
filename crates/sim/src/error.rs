//! Errors as AWS reports them: an HTTP status, a code and a message.

use http::StatusCode;

pub(crate) type Result<T, E = ApiError> = std::result::Result<T, E>;

/// A refusal by the simulated AWS.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct ApiError {
    pub status: StatusCode,
    pub code: String,
    pub message: String,
}

impl ApiError {
    /// Nearly every error of these APIs has status 400.
    pub(crate) fn new(code: &str, message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code: code.to_owned(), message: message.into() }
    }

    pub(crate) fn with_status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub(crate) fn is_throttle(&self) -> bool {
        matches!(self.code.as_str(), "Throttling" | "ThrottlingException" | "RequestLimitExceeded")
    }
}

/// Returns an [`ApiError`] with the given code and formatted message unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::error::ApiError::new($code, format!($($message)+)));
        }
    };
}
pub(crate) use ensure;
