//! The clients for S3 that a URL and the `AWS_*` variables describe.

use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::path::Path;
use object_store::{
    BackoffConfig, Certificate, ClientConfigKey, ClientOptions, ObjectStore, RetryConfig,
};

use super::{DEFAULT_LEASE, Settings, parse_prefix};
use crate::{Error, ErrorKind, Result};

pub(crate) type Variables = BTreeMap<String, String>;

/// Each of these names a source of credentials, if all of its variables are set.
const SOURCES: [&[Key]; 5] = [
    &[Key::AccessKeyId, Key::SecretAccessKey],
    &[Key::WebIdentityTokenFile, Key::RoleArn],
    &[Key::ContainerCredentialsRelativeUri],
    &[Key::ContainerCredentialsFullUri, Key::ContainerAuthorizationTokenFile],
    &[Key::MetadataEndpoint],
];
const LEASE: &str = "CAIRNLOG_S3_LEASE_SECONDS";
const CA_BUNDLE: &str = "AWS_CA_BUNDLE";

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, message)
}

/// Gives a client that deletes in bulk, and one that does not. Nothing is asked of the server.
pub(super) fn connect(
    url: &str,
    variables: Variables,
) -> Result<(Settings, [Arc<dyn ObjectStore>; 2])> {
    let (settings, builder) = Settings::parse(url, variables)?;
    // This fails if the application has chosen a provider, which then serves.
    #[allow(deprecated, reason = "it lacks post-quantum key exchange, but builds far faster")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let build = |builder: AmazonS3Builder| match builder.build() {
        Ok(client) => Ok(Arc::new(client) as Arc<dyn ObjectStore>),
        Err(error) => Err(settings.unusable(&error)),
    };
    let clients = [build(builder.clone())?, build(builder.with_disable_bulk_delete(true))?];
    Ok((settings, clients))
}

impl Settings {
    fn parse(url: &str, mut variables: Variables) -> Result<(Self, AmazonS3Builder)> {
        variables.retain(|_, value| !value.is_empty());
        let (bucket, prefix) = split(url)?;
        let mut builder = configure(&variables)?.with_bucket_name(bucket);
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
        // Then no request uses TLS, and an image without certificates will do.
        if parsed.scheme() == "http"
            && SOURCES[0].iter().all(|key| builder.get_config_value(key).is_some())
        {
            builder =
                builder.with_config(Key::Client(ClientConfigKey::NoSystemCertificates), "true");
        }
        let lease = variables.get(LEASE).map_or(Some(DEFAULT_LEASE.as_secs() as u32), |it| {
            it.parse::<u32>().ok().filter(|&it| it > 0)
        });
        let lease = lease.ok_or_else(|| invalid(format!("{LEASE} must be a number above 0")))?;
        let (url, lease) =
            (url.trim_end_matches('/').to_owned(), Duration::from_secs(lease.into()));
        Ok((Self { url, prefix, endpoint, lease, secrets }, builder))
    }

    fn unusable(&self, error: &object_store::Error) -> Error {
        let root = std::iter::successors(error.source(), |&cause| cause.source()).last();
        let why = match root.map(ToString::to_string) {
            Some(root) if root.contains("CA certificates") => format!(
                "this system has no CA certificates: install them, or name a file of them in {CA_BUNDLE}"
            ),
            _ => error.to_string(),
        };
        invalid(self.redact(format!("the settings for {} are unusable: {why}", self.url)))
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
    Ok((bucket, parse_prefix(prefix)?))
}

/// The authorities in the file take the place of the system's, as in AWS's own tools.
fn trusting(path: &str) -> Result<ClientOptions> {
    let unusable = |why: String| invalid(format!("{CA_BUNDLE} names {path}, which {why}"));
    let pem = std::fs::read(path).map_err(|error| unusable(format!("cannot be read: {error}")))?;
    let certificates = Certificate::from_pem_bundle(&pem).ok().filter(|all| !all.is_empty());
    let certificates = certificates.ok_or_else(|| unusable("holds no PEM certificates".into()))?;
    let options = ClientOptions::new().with_no_system_certificates(true);
    Ok(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
}

fn configure(variables: &Variables) -> Result<AmazonS3Builder> {
    // An endpoint that is down is reported within seconds, and a short hiccup is ridden out.
    let (init_backoff, max_backoff) = (Duration::from_millis(100), Duration::from_secs(2));
    let backoff = BackoffConfig { init_backoff, max_backoff, base: 3.0 };
    // The client's own 30 s are too few for six pieces at once on a slow link.
    let timeout = variables.get("AWS_TIMEOUT").and_then(|it| humantime::parse_duration(it).ok());
    let timeout = timeout.unwrap_or(Duration::from_secs(60));
    // A request that has timed out is tried again only within this.
    let retry_timeout = timeout.saturating_mul(2).saturating_add(Duration::from_secs(15));
    let retry = RetryConfig { backoff, max_retries: 6, retry_timeout };
    let options = variables.get(CA_BUNDLE).map_or(Ok(ClientOptions::new()), |it| trusting(it))?;
    let builder =
        AmazonS3Builder::new().with_retry(retry).with_client_options(options.with_timeout(timeout));
    let ours = variables.iter().filter(|(name, _)| name.starts_with("AWS_"));
    let known =
        ours.filter_map(|(name, value)| Some((name.to_ascii_lowercase().parse().ok()?, value)));
    Ok(known.fold(builder, |builder, (key, value)| builder.with_config(key, value)))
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
