//! What a URL and the `AWS_*` variables say about a location. No I/O.

use std::collections::BTreeMap;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};

use crate::{Error, ErrorKind, Result};

/// Each of these names a source of credentials, if all of its variables are set.
const SOURCES: [&[Key]; 5] = [
    &[Key::AccessKeyId, Key::SecretAccessKey],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    &[Key::MetadataEndpoint],
];
const LEASE: &str = "CAIRNLOG_S3_LEASE_SECONDS";

pub(super) struct Settings {
    pub(super) url: String,
    pub(super) prefix: Path,
    /// For messages.
    pub(super) endpoint: String,
    /// How long a claim outlives its last pulse.
    pub(super) lease: Duration,
    secrets: Vec<String>,
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

impl Settings {
    pub(super) fn parse(
        url: &str,
        mut variables: BTreeMap<String, String>,
    ) -> Result<(Self, AmazonS3Builder)> {
        variables.retain(|_, value| !value.is_empty());
        let (bucket, prefix) = split(url)?;
        let mut builder = configure(&variables).with_bucket_name(bucket);
        let value = |key: &Key| builder.get_config_value(key);

        let given = |key: &Key| value(key).is_some();
        let on_instance =
            variables.get("AWS_EC2_METADATA_DISABLED").is_some_and(|it| it == "false");
        if !on_instance && !SOURCES.iter().any(|source| source.iter().all(given)) {
            return Err(invalid(
                "there are no credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or AWS_EC2_METADATA_DISABLED=false for the role of an EC2 instance",
            ));
        }
        let mut secrets = Vec::from_iter(
            [Key::AccessKeyId, Key::SecretAccessKey, Key::Token].iter().filter_map(value),
        );
        let region = value(&Key::Region).unwrap_or_else(|| "us-east-1".to_owned());
        // The client puts these into headers, and would panic at a control character.
        if !secrets.iter().chain([&region]).all(|it| it.bytes().all(|byte| byte.is_ascii_graphic()))
        {
            return Err(invalid(
                "an S3 key, token or region holds a space, a line break or the like",
            ));
        }
        secrets.extend(variables.get("AWS_SSE_CUSTOMER_KEY_BASE64").cloned());

        let endpoint = value(&Key::S3Endpoint).or_else(|| value(&Key::Endpoint));
        let endpoint = endpoint.unwrap_or_else(|| format!("https://s3.{region}.amazonaws.com"));
        let parsed = reqwest::Url::parse(&endpoint).ok().filter(|parsed| {
            let plain = endpoint
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || b":/.-_[]".contains(&byte));
            plain && endpoint.contains("://") && matches!(parsed.scheme(), "http" | "https")
        });
        let parsed = parsed.ok_or_else(|| {
            invalid(
                "the S3 endpoint must read http(s)://host[:port], and the region be a plain name",
            )
        })?;
        if parsed.scheme() == "http" && !variables.contains_key("AWS_ALLOW_HTTP") {
            builder = builder.with_allow_http(true);
        }
        let lease = variables
            .get(LEASE)
            .map_or(Some(120), |it| it.parse::<u32>().ok().filter(|&it| it > 0));
        let lease = lease.ok_or_else(|| invalid(format!("{LEASE} must be a number above 0")))?;
        let (url, lease) =
            (url.trim_end_matches('/').to_owned(), Duration::from_secs(lease.into()));
        Ok((Self { url, prefix, endpoint, lease, secrets }, builder))
    }

    pub(super) fn unusable(&self, error: &object_store::Error) -> Error {
        invalid(self.redact(format!("the settings for {} are unusable: {error}", self.url)))
    }

    pub(super) fn redact(&self, text: String) -> String {
        self.secrets.iter().fold(text, |text, secret| text.replace(secret, "…"))
    }
}

/// The URL is not repeated in the errors, in case it holds a password.
fn split(url: &str) -> Result<(&str, Path)> {
    let rest = url.strip_prefix("s3://").unwrap_or_default();
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    if !bucket.starts_with(|first: char| first.is_ascii_alphanumeric())
        || !bucket.bytes().all(plain)
    {
        return Err(invalid("an S3 location must read s3://bucket/prefix, without credentials"));
    }
    let bad = |_| invalid("an S3 prefix can hold no empty name, `.`, `..` or control character");
    Ok((bucket, Path::parse(prefix).map_err(bad)?))
}

fn configure(variables: &BTreeMap<String, String>) -> AmazonS3Builder {
    // An endpoint that is down is reported within seconds, and a short hiccup is ridden out.
    let (init_backoff, max_backoff) = (Duration::from_millis(100), Duration::from_secs(2));
    let backoff = BackoffConfig { init_backoff, max_backoff, base: 3.0 };
    let retry = RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(15) };
    let builder = AmazonS3Builder::new().with_retry(retry);
    // The client's own 30 s are too few for six pieces at once on a slow link.
    let builder = builder.with_config(Key::Client(ClientConfigKey::Timeout), "60s");
    let ours = variables.iter().filter(|(name, _)| name.starts_with("AWS_"));
    let known =
        ours.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)));
    known.fold(builder, |builder, (key, value)| builder.with_config(key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEYS: [(&str, &str); 2] =
        [("AWS_ACCESS_KEY_ID", "id"), ("AWS_SECRET_ACCESS_KEY", "hunter2")];

    /// Builds no client, so nothing is asked of anyone.
    fn refusal(url: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        Settings::parse(url, variables.collect()).err().map(|error| error.to_string())
    }

    #[test]
    fn missing_credentials_are_refused_and_not_sought() {
        assert_eq!(refusal("s3://bucket/a/b/", &KEYS), None);
        for variables in
            [&[][..], &KEYS[..1], &[KEYS[0], (KEYS[1].0, "")], &[("AWS_ROLE_ARN", "x")]]
        {
            assert!(refusal("s3://bucket", variables).unwrap().contains("no credentials"));
        }
    }

    #[test]
    fn a_bad_setting_is_refused_without_being_repeated() {
        let urls =
            ["s3://", "s3://id:hunter2@bucket/x", "s3://bucket/a//b", "s3://bucket/../hunter2"];
        let settings = [
            ("AWS_ENDPOINT_URL", "http://id:hunter2@127.0.0.1"),
            ("AWS_ENDPOINT_URL", "127.0.0.1:hunter2"),
            ("AWS_SECRET_ACCESS_KEY", "hunter2\n"),
            ("AWS_REGION", "hunter2 "),
            (LEASE, "0"),
        ];
        let of_urls = urls.map(|url| refusal(url, &KEYS));
        let of_settings =
            settings.map(|setting| refusal("s3://bucket", &[KEYS[0], KEYS[1], setting]));
        for refusal in of_urls.into_iter().chain(of_settings) {
            assert!(!refusal.unwrap().contains("hunter2"));
        }
    }
}
