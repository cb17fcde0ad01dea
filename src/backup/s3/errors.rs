//! Turns the client's errors into one sentence. A server's answer may repeat the key and the token
//! of the request, so only its error code is passed on.

use std::error::Error as _;

use super::settings::Settings;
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
        Some("NoSuchBucket") => (ErrorKind::NotFound, format!("{endpoint} has no such bucket")),
        Some(code @ ("XMinioStorageFull" | "QuotaExceeded" | "507 Insufficient Storage")) => {
            (ErrorKind::DiskFull, format!("{endpoint} has no space left ({code})"))
        }
        Some(code) => (ErrorKind::Io, format!("{endpoint} answers {code}")),
        None => {
            let chain = || std::iter::successors(error.source(), |&cause| cause.source());
            let root = chain().last().map_or(text, ToString::to_string);
            let root = root.lines().next().unwrap_or_default().to_owned();
            let root = settings.redact(root);
            match chain().any(|cause| cause.is::<object_store::client::HttpError>()) {
                true => (ErrorKind::Io, format!("no answer from {endpoint}: {root}")),
                false => (ErrorKind::Io, root),
            }
        }
    };
    Error::new(kind, format!("cannot {verb} {}: {cause}", settings.url))
}
