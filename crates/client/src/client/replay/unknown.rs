//! What a candidate could change although the log holds no question that shows it.

use stockade_policy::{Action, Decider, HostName, PackageName};
use stockade_protocol::audit::Decided;

/// Why the log cannot answer.
pub(super) type Doubt = &'static str;

pub(super) const NO_SETTING: Doubt =
    "the run's start has expired, or its revision cannot be loaded";
pub(super) const NOT_WHOLE: Doubt =
    "the log does not hold the whole question, and the task's policy changes";
pub(super) const LOWER_LIMIT: Doubt = "a limit is lower, and the run may have needed more";
pub(super) const OTHER_ENVIRONMENT: Doubt =
    "the task's image, mounts, user or storage would differ, or a push would resolve its tag anew";

pub(super) const NO_AGE: Doubt = "the log does not hold the date of the release";
pub(super) const NO_TIME: Doubt =
    "the answer changed while the task ran, and the log does not hold the time of each decision";

/// The resource of the decisions that were too many to list.
pub(super) const OTHERS: &str = "(others)";

/// Whether the candidate reads an age that the run may never have looked up.
pub(super) fn lacks_age(then: &Decider, now: &Decider, decided: &Decided) -> bool {
    let package = decided
        .resource
        .rsplit_once('@')
        .filter(|_| decided.is(Action::Install));
    let package = package.and_then(|(package, _)| package.parse::<PackageName>().ok());
    !decided.context.contains_key("published")
        && package.is_some_and(|package| now.reads_age(&package) && !then.reads_age(&package))
}

/// Whether the node left part of the question out: it was one too many, too long, or held a secret.
pub(super) fn is_partial(decided: &Decided) -> bool {
    let is_cut = |text: &String| text.ends_with('…') || text.contains("[redacted:");
    decided.resource == OTHERS
        || decided
            .context
            .values()
            .chain([&decided.resource])
            .any(is_cut)
}

/// Why something that was allowed, and that the candidate allows too, might no longer work.
pub(super) fn doubt(
    then: &Decider,
    now: &Decider,
    action: Action,
    decided: &Decided,
) -> Option<Doubt> {
    match action {
        Action::Connect | Action::Request => on_the_way(then, now, action, &decided.resource),
        Action::Install => of_package(then, now, decided),
        _ => None,
    }
}

fn on_the_way(then: &Decider, now: &Decider, action: Action, resource: &str) -> Option<Doubt> {
    let target = resource
        .split_once(' ')
        .map_or(resource, |(_method, rest)| rest);
    let (host, port) = HostName::parse_with_port(target.split('/').next()?).ok()?;
    let port = port?;
    let gateways = |decider: &Decider| {
        let urls = decider
            .registries()
            .into_values()
            .map(|upstream| upstream.url);
        let here = urls.filter(|url| {
            url.port_or_known_default() == Some(port)
                && url
                    .host_str()
                    .and_then(|name| name.parse::<HostName>().ok())
                    .as_ref()
                    == Some(&host)
        });
        here.collect::<Vec<_>>()
    };
    // The log has an allowed `connect` only for a tunnel.
    if action == Action::Connect && !now.may_tunnel(&host, port) {
        Some("it was a tunnel, whose requests are not in the log, and each would now be decided")
    } else if then.pinned_hosts().get(&host) != now.pinned_hosts().get(&host) {
        Some("the host's entry in `[hosts]` changes, so it may lead to another address")
    } else if gateways(now)
        .iter()
        .any(|url| !gateways(then).contains(url))
    {
        Some("the package gateway would now answer at this host")
    } else {
        None
    }
}

fn of_package(then: &Decider, now: &Decider, decided: &Decided) -> Option<Doubt> {
    let (package, version) = decided.resource.rsplit_once('@')?;
    let package: PackageName = package.parse().ok()?;
    let upstream = |decider: &Decider| decider.registries().remove(&package.registry());
    let published = decided
        .context
        .get("published")
        .and_then(|it| it.parse().ok());
    let with_scripts = |decider: &Decider| {
        decider
            .published(published)
            .install(&package, version, false)
            .is_ok()
    };
    if upstream(then) != upstream(now) {
        Some("the registry's entry in `[registries]` changes")
    } else if package.registry() == stockade_policy::Registry::Npm
        && with_scripts(then)
        && !with_scripts(now)
    {
        Some("its tarball was not inspected for install scripts, which would now be refused")
    } else {
        None
    }
}
