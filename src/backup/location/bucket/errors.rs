//! Turns the client's errors into one sentence. A server's answer may repeat the key and the token
//! of the request, so only its error code is passed on.

use std::error::Error as _;

use super::Settings;
use crate::{Error, ErrorKind};

fn between<'a>(text: &'a str, before: &str, after: &str) -> Option<&'a str> {
    let found = text.split_once(before)?.1.split_once(after)?.0;
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b" .".contains(&byte);
    (found.len() <= 64 && found.bytes().all(plain)).then_some(found)
}

/// S3's name for what went wrong, or else the HTTP status.
fn code(text: &str) -> Option<&str> {
    between(text, "<Code>", "</Code>").or_else(|| between(text, "status code: ", ":"))
}

pub(super) fn is_missing_object(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. })
        && code(&error.to_string()) != Some("NoSuchBucket")
}

/// Whether the server has answered, and not only that it is busy.
pub(super) fn is_refusal(error: &object_store::Error) -> bool {
    code(&error.to_string()).is_some_and(|code| !matches!(code, "SlowDown" | "ServiceUnavailable"))
}

/// Whether the network failed within an answer. The client says "Error performing" of a request
/// that it has tried again by itself, which it does only until an answer begins.
pub(super) fn is_cut_short(error: &object_store::Error) -> bool {
    cfg!(feature = "s3")
        && causes(error).any(is_of_the_network)
        && !error.to_string().contains("Error performing")
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(error.source(), |&cause| cause.source())
}

#[cfg(feature = "s3")]
fn is_of_the_network(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.is::<object_store::client::HttpError>()
}

#[cfg(not(feature = "s3"))]
fn is_of_the_network(cause: &(dyn std::error::Error + 'static)) -> bool {
    cause.is::<std::io::Error>()
}

pub(super) fn explain(settings: &Settings, verb: &str, error: &object_store::Error) -> Error {
    let (text, endpoint) = (error.to_string(), &settings.endpoint);
    let (kind, cause) = match code(&text) {
        Some(
            code @ ("InvalidAccessKeyId"
            | "SignatureDoesNotMatch"
            | "AccessDenied"
            | "ExpiredToken"
            | "InvalidToken"
            | "401 Unauthorized"
            | "403 Forbidden"),
        ) => (ErrorKind::InvalidInput, format!("{endpoint} refuses the credentials ({code})")),
        Some(code @ ("InvalidRequest" | "MissingContentMD5"))
            if code == "MissingContentMD5" || text.contains("Object Lock") =>
        {
            let why = "wants a checksum, as with Object Lock: set AWS_CHECKSUM_ALGORITHM=sha256";
            (ErrorKind::InvalidInput, format!("{endpoint} {why}"))
        }
        Some("NoSuchBucket") => (ErrorKind::NotFound, format!("{endpoint} has no such bucket")),
        Some(code @ ("XMinioStorageFull" | "QuotaExceeded" | "507 Insufficient Storage")) => {
            (ErrorKind::DiskFull, format!("{endpoint} has no space left ({code})"))
        }
        Some(code) => (ErrorKind::Io, format!("{endpoint} answers {code}")),
        None => {
            let root = causes(error).last().map_or(text, ToString::to_string);
            let root = root.lines().next().unwrap_or_default().to_owned();
            let root = settings.redact(root);
            match causes(error).any(is_of_the_network) {
                true if root.contains("UnknownIssuer") => {
                    let remedy = "AWS_CA_BUNDLE can name a file with its authority";
                    (
                        ErrorKind::Io,
                        format!("the certificate of {endpoint} is not trusted: {remedy}"),
                    )
                }
                true => (ErrorKind::Io, format!("no answer from {endpoint}: {root}")),
                false => (ErrorKind::Io, root),
            }
        }
    };
    Error::new(kind, format!("cannot {verb} {}: {cause}", settings.url))
}
