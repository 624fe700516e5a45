//! One question to a policy, as a person, a test or a past denial words it.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::str::FromStr;

use jiff::{SignedDuration, Timestamp};

use crate::action::Action;
use crate::decider::Decider;
use crate::decision::{Decision, Denial};
use crate::invalid::{Invalid, choices, quote};
use crate::limits::{LimitOverrides, LimitRule, Limits};
use crate::name::{
    FindingKind, HostName, ImageDigest, ImageName, ImageRef, PackageName, Registry, RequestPath,
    SandboxPath, check_variable_name,
};
use crate::party::Caller;
use crate::quantity::TimeSpan;
use crate::time::parse_moment;
use crate::verdict::{NodeVerdict, VERDICT, VERDICT_AGE};

const OFF_LIMITS: &str = "link-local, multicast and cloud metadata addresses are never reachable";

/// An action with its resource and context.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Question(pub(crate) Asked, Times);

/// What a question says about time.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Times {
    /// When it is asked. Without that, the present is meant.
    now: Option<Timestamp>,
    /// For `install`: when the release was published, or else how old it is.
    published: Option<Timestamp>,
    age: Option<TimeSpan>,
    /// For `run`: the node's verdict, and how old it is.
    verdict: Option<NodeVerdict>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Asked {
    Run(LimitOverrides),
    Access(Action, SandboxPath),
    Connect(Target),
    Request(Target),
    /// Without an address, the host's own or its pinned one is meant.
    ReachPrivate(Target, Option<IpAddr>),
    UseSecret(String, Target),
    /// Without a version, any is meant.
    Install {
        package: PackageName,
        version: Option<String>,
        binary: bool,
    },
    /// With the file's path, and whether the task introduced the finding.
    Release(FindingKind, String, bool),
    /// Without a digest, any is meant.
    UseImage(ImageName, Option<ImageDigest>),
    BeRoot(ImageName),
    Snapshot(ImageName),
    /// Without an owner or an origin, the caller and the task themselves are meant.
    Restore {
        image: ImageName,
        owner: Option<Caller>,
        origin: Option<String>,
    },
    /// Without an image, the task's own is meant.
    Expose(u16, Option<ImageName>),
}

/// Where a connection or request goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub host: HostName,
    pub port: u16,
    pub method: String,
    pub path: RequestPath,
    pub query: String,
}

type Context = BTreeMap<String, String>;

impl Question {
    /// Reads a question. `resource` is written as in a [`Denial`]:
    ///
    /// | Action | Resource |
    /// |---|---|
    /// | `run` | not looked at; the context takes the names of limits, `verdict` and `verdict_age` |
    /// | `read`, `write`, `execute` | `/srv/data/a.csv` |
    /// | `connect`, `reachPrivate` | `example.com:443` |
    /// | `request` | `GET example.com:443/path?query`, or a URL |
    /// | `useSecret` | `NAME@example.com:443` |
    /// | `install` | `pypi/six@1.16.0` |
    /// | `release` | `formula` |
    /// | `useImage` | `registry.example/app`, with `@sha256:...` or without; or `upload` |
    /// | `beRoot`, `snapshot`, `restore` | the same, or `host` |
    /// | `expose` | `3000`, or `3000@registry.example/app` |
    ///
    /// `context` supplies or replaces the other keys of the action's context. Any question may have
    /// `now`, and `install` may have `age` or `published`.
    pub fn parse(action: Action, resource: &str, context: &Context) -> Result<Self, Invalid> {
        check_keys(action, context)?;
        let asked = match action {
            Action::Run => Asked::Run(limits(context)?),
            Action::Read | Action::Write | Action::Execute => {
                Asked::Access(action, resource.parse()?)
            }
            Action::Connect => Asked::Connect(Target::parse(resource, context)?),
            Action::Request => Asked::Request(Target::parse(resource, context)?),
            Action::ReachPrivate => Asked::ReachPrivate(
                Target::parse(resource, context)?,
                typed(context, "address")?,
            ),
            Action::UseSecret => {
                let (name, host) = resource.split_once('@').unwrap_or((resource, ""));
                let host = context.get("host").map_or(host, String::as_str);
                check_variable_name(name)?;
                if host.is_empty() {
                    return Err(Invalid::new(
                        "a secret is used for a host",
                        format!("write {name}@HOST:PORT"),
                    ));
                }
                Asked::UseSecret(name.into(), Target::parse(host, context)?)
            }
            Action::Install => {
                let versioned = resource
                    .rsplit_once('@')
                    .filter(|(name, _)| !name.ends_with('/'));
                let (name, version) =
                    versioned.map_or((resource, None), |(name, version)| (name, Some(version)));
                let package: PackageName = name.parse()?;
                let can_be_binary = package.registry() != Registry::Apt;
                Asked::Install {
                    package,
                    version: context.get("version").cloned().or(version.map(Into::into)),
                    binary: typed(context, "binary")?.unwrap_or(can_be_binary),
                }
            }
            Action::Release => Asked::Release(
                resource.parse()?,
                context.get("path").cloned().unwrap_or_default(),
                typed(context, "introduced")?.unwrap_or(true),
            ),
            Action::UseImage => {
                let (name, digest) = image(resource)?;
                let given = context.get("digest").map(|digest| digest.parse());
                Asked::UseImage(name, given.transpose()?.or(digest))
            }
            Action::BeRoot => Asked::BeRoot(image(resource)?.0),
            Action::Snapshot => Asked::Snapshot(image(resource)?.0),
            Action::Expose => exposed(resource, context)?,
            Action::Restore => Asked::Restore {
                image: image(resource)?.0,
                owner: context.get("owner").map(|name| Caller {
                    name: name.clone(),
                    groups: context
                        .get("owner_groups")
                        .map(|list| names(list))
                        .unwrap_or_default(),
                }),
                origin: context.get("origin").cloned(),
            },
        };
        Ok(Self(asked, Times::parse(context)?))
    }

    /// Whether it says when it is asked.
    pub(crate) fn has_time(&self) -> bool {
        self.1.now.is_some()
    }

    /// Why no policy can allow it, if that is so.
    pub(crate) fn impossibility(&self) -> Option<(Action, String, &'static str)> {
        let (action, target, address) = match &self.0 {
            Asked::Access(action, path) => {
                let reason = "the host's /proc, /sys and /dev are never exposed";
                return crate::name::kernel_folder(path)
                    .map(|_| (*action, path.to_string(), reason));
            }
            Asked::Connect(target) => (Action::Connect, target, None),
            Asked::Request(target) => (Action::Request, target, None),
            Asked::UseSecret(_, target) => (Action::UseSecret, target, None),
            Asked::ReachPrivate(target, address) => (Action::ReachPrivate, target, *address),
            Asked::UseImage(name, _) => {
                let (host, _) = HostName::parse_with_port(name.registry()).ok()?;
                return host
                    .is_off_limits()
                    .then(|| (Action::UseImage, name.to_string(), OFF_LIMITS));
            }
            Asked::Run(_)
            | Asked::Install { .. }
            | Asked::Release(..)
            | Asked::BeRoot(_)
            | Asked::Snapshot(_)
            | Asked::Expose(..)
            | Asked::Restore { .. } => return None,
        };
        let barred = target.host.is_off_limits()
            || address.is_some_and(|address| HostName::from(address).is_off_limits());
        barred.then(|| (action, target.host.with_port(target.port), OFF_LIMITS))
    }
}

impl Times {
    fn parse(context: &Context) -> Result<Self, Invalid> {
        let moment = |key: &str| context.get(key).map(|text| parse_moment(text)).transpose();
        let text = |key: &str| context.get(key).map(String::as_str);
        let times = Self {
            now: moment("now")?,
            published: moment("published")?,
            age: context.get("age").map(|text| text.parse()).transpose()?,
            verdict: NodeVerdict::parse(text(VERDICT), text(VERDICT_AGE))?,
        };
        match times.published.and(times.age) {
            Some(_) => Err(Invalid::new(
                "the context has both `age` and `published`",
                "give one of them",
            )),
            None => Ok(times),
        }
    }

    fn applied_to(&self, decider: &Decider) -> Decider {
        let now = self.now.unwrap_or_else(|| decider.moment().at);
        let by_age = self.age.map(|TimeSpan(ms)| {
            let age = SignedDuration::from_millis(ms.try_into().unwrap_or(i64::MAX));
            now.checked_sub(age).unwrap_or(Timestamp::MIN)
        });
        let decider = decider.at(now).published(self.published.or(by_age));
        match &self.verdict {
            Some(verdict) => decider.with_verdict(verdict.clone()),
            None => decider,
        }
    }
}

impl Target {
    fn parse(text: &str, context: &Context) -> Result<Self, Invalid> {
        let (method, rest) = text
            .split_once(' ')
            .filter(|(method, _)| !method.contains('/'))
            .unwrap_or(("GET", text));
        let (default_port, rest) = match rest.strip_prefix("http://") {
            Some(rest) => (80, rest),
            None => (443, rest.strip_prefix("https://").unwrap_or(rest)),
        };
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, path) = rest
            .find('/')
            .map_or((rest, "/"), |slash| rest.split_at(slash));
        let (host, port) = HostName::parse_with_port(authority)?;
        let given = |key, otherwise: &str| {
            context
                .get(key)
                .map_or(otherwise, String::as_str)
                .to_owned()
        };
        Ok(Self {
            host,
            port: typed(context, "port")?.or(port).unwrap_or(default_port),
            method: given("method", method).to_ascii_uppercase(),
            path: given("path", path).parse()?,
            query: given("query", query),
        })
    }
}

/// An image as a denial or `--image` words it. A tag is dropped, since no policy sees one.
fn image(text: &str) -> Result<(ImageName, Option<ImageDigest>), Invalid> {
    let (name, digest) = text
        .split_once('@')
        .map_or((text, None), |(name, digest)| (name, Some(digest)));
    if let Some(name) = [ImageName::upload(), ImageName::host()]
        .into_iter()
        .find(|known| known.as_str() == name)
    {
        return Ok((name, digest.map(str::parse).transpose()?));
    }
    let image: ImageRef = text.parse()?;
    Ok((image.name(), image.digest().cloned()))
}

/// A port, and after an `@` the image that the sandbox runs in.
fn exposed(text: &str, context: &Context) -> Result<Asked, Invalid> {
    let (port, name) = match text.split_once('@') {
        Some((port, name)) => (port, Some(image(name)?.0)),
        None => (text, None),
    };
    let port = context.get("port").map_or(port, String::as_str);
    match port.parse() {
        Ok(port @ 1..) => Ok(Asked::Expose(port, name)),
        _ => Err(Invalid::new(
            format!("{} is not a port", quote(port)),
            "give a number from 1 to 65535, as in `expose 3000` or `expose 3000@registry.example/app`",
        )),
    }
}

/// A JSON array as the audit log has it, or names with commas between them.
fn names(list: &str) -> Vec<String> {
    let named = list
        .split(',')
        .map(str::trim)
        .filter(|name| !name.is_empty());
    serde_json::from_str(list).unwrap_or_else(|_| named.map(Into::into).collect())
}

fn check_keys(action: Action, context: &Context) -> Result<(), Invalid> {
    let limits = Limits::default().described().map(|(name, ..)| name);
    let of_run = [&limits[..], &[VERDICT, VERDICT_AGE]].concat();
    let keys = match action {
        Action::Run => &of_run[..],
        // The resource holds the registry and the repository.
        Action::UseImage => &["digest"],
        Action::Restore => &["owner", "owner_groups", "origin"],
        Action::Install => &["version", "binary", "age", "published"],
        _ => action.context_keys(),
    };
    let keys = [keys, &["now"]].concat();
    match context.keys().find(|key| !keys.contains(&key.as_str())) {
        None => Ok(()),
        Some(key) => Err(Invalid::new(
            format!("the context of `{action}` has no key {}", quote(key)),
            choices(key, "keys", keys.iter().copied()),
        )),
    }
}

fn typed<T: FromStr>(context: &Context, key: &str) -> Result<Option<T>, Invalid> {
    let parse = |text: &String| {
        text.parse().map_err(|_| {
            Invalid::new(
                format!("{} is not a value for `{key}`", quote(text)),
                "`port` is a number up to 65535, `address` an IP address, and `binary` and `introduced` true or false",
            )
        })
    };
    context.get(key).map(parse).transpose()
}

fn limits(context: &Context) -> Result<LimitOverrides, Invalid> {
    macro_rules! overrides {
        ($($key:ident),*) => {
            LimitOverrides { $($key: context.get(stringify!($key)).map(|text| text.parse()).transpose()?),* }
        };
    }
    Ok(overrides!(
        memory, cpus, processes, wall_time, cpu_time, disk, output, network
    ))
}

impl Decider {
    /// The decision that a run would get. The error is for a question that lacks something.
    pub fn answer(&self, question: &Question) -> Result<Decision, Invalid> {
        question.1.applied_to(self).answer_then(question)
    }

    fn answer_then(&self, question: &Question) -> Result<Decision, Invalid> {
        if let Some((action, resource, reason)) = question.impossibility() {
            let (action, reason) = (action.to_string(), reason.into());
            return Ok(Err(Denial {
                action,
                resource,
                policies: Vec::new(),
                reason,
                advice: None,
            }));
        }
        Ok(match &question.0 {
            Asked::Run(limits) => self.run(&self.task().limits.with(limits, LimitRule::Set)?),
            Asked::Access(action, path) => self.access(*action, path),
            Asked::Connect(to) => self.connect(&to.host, to.port),
            Asked::Request(to) => self.request(&to.host, to.port, &to.method, &to.path, &to.query),
            Asked::ReachPrivate(to, address) => {
                let known = address
                    .or(to.host.address())
                    .or(self.pinned_hosts().get(&to.host).copied());
                let loopback = (to.host.as_str() == "localhost").then_some([127, 0, 0, 1].into());
                let address = known.or(loopback).ok_or_else(|| {
                    Invalid::new(
                        "`reachPrivate` is decided for an address",
                        "add one to the context, as in address=10.0.0.5",
                    )
                })?;
                self.reach_private(&to.host, to.port, address)
            }
            Asked::UseSecret(name, to) => {
                self.use_secret(name, &to.host, to.port, &to.method, &to.path)
            }
            Asked::Install {
                package,
                version: Some(version),
                binary,
            } => self.install(package, version, *binary),
            Asked::Install {
                package,
                version: None,
                binary,
            } => self.install_some_version(package, *binary),
            Asked::Release(kind, path, introduced) => {
                self.release_finding(*kind, path, *introduced)
            }
            Asked::UseImage(name, Some(digest)) => self.use_image(name, digest),
            Asked::UseImage(name, None) => self.use_some_digest(name),
            Asked::BeRoot(image) => self.be_root(image),
            Asked::Snapshot(image) => self.snapshot(image),
            Asked::Expose(port, image) => {
                let own = self.task().image.as_ref().map(ImageRef::name);
                self.expose(
                    &image.clone().or(own).unwrap_or_else(ImageName::host),
                    *port,
                )
            }
            Asked::Restore {
                image,
                owner,
                origin,
            } => self.restore(
                image,
                owner.as_ref().unwrap_or(self.parties().0),
                origin.as_ref().unwrap_or(&self.task().name),
            ),
        })
    }
}
