//! The classes that a policy tells apart, and the edges of their grants.

use super::*;

const RUN: &str = r#"permit (principal, action == Action::"run", resource);"#;

/// A rule about reading `path`, where `in(G)` stands for a test of the caller's group.
fn reading(effect: &str, path: &str, when: &str) -> String {
    let groups = regex::Regex::new(r"in\((\w+)\)").unwrap();
    let when = groups.replace_all(when, r#"(context.caller in Group::"$1")"#);
    format!(
        r#"{effect} (principal, action == Action::"read", resource in Path::"{path}") when {{ {when} }};"#
    )
}

fn node(name: &str, zone: &str) -> Node {
    Node {
        name: name.into(),
        labels: [("zone".into(), zone.into())].into(),
    }
}

fn classes(cedar: &str, node: &Node, earlier: Option<&str>) -> Classes {
    let earlier = earlier.map(set);
    set(cedar)
        .classes("a", (&caller(&[]), node), earlier.as_ref())
        .unwrap()
}

/// The groups of each class, sorted.
fn groups<'a>(classes: impl IntoIterator<Item = &'a Class>) -> Vec<String> {
    let mut all = Vec::from_iter(classes.into_iter().map(|it| it.caller.groups.join("+")));
    all.sort();
    all
}

const IN_EU: &str = r#"context.node.hasTag("zone") && context.node.getTag("zone") like "eu*""#;

#[test]
fn callers_are_divided_as_far_as_the_rules_divide_them() {
    let of = |cedar: &str| groups(&classes(cedar, &Node::local(), None).classes);
    assert_eq!(of(RUN), [""]);
    let either = reading("permit", "/x", "in(p) || in(q)");
    assert_eq!(of(&format!("{RUN}{either}")).len(), 2);
    let two = reading("permit", "/x", "in(p)") + &reading("forbid", "/x/y", "in(q)");
    assert_eq!(of(&format!("{RUN}{two}")), ["", "p", "p+q", "q"]);

    // Nobody who may not run the task is a class.
    let staff = RUN.replace("principal", r#"principal in Group::"staff""#);
    let barred = r#"forbid (principal in Group::"q", action == Action::"run", resource);"#;
    assert_eq!(of(&format!("{staff}{barred}{two}")), ["p+staff", "staff"]);
}

#[test]
fn a_node_of_a_fleet_stands_for_itself_and_the_local_one_for_all() {
    let named = r#"context.caller == Caller::"bo""#;
    let cedar = RUN.to_owned() + &reading("permit", "/x", &format!("{IN_EU} && {named}"));
    let on = |node: &Node| classes(&cedar, node, None).classes;
    let anywhere = on(&Node::local());
    assert_eq!((anywhere.len(), &*anywhere[1].caller.name), (2, "bo"));
    assert!(anywhere[1].node.labels["zone"].starts_with("eu"));
    assert_eq!(on(&node("n", "eu-1")).len(), 2);
    assert_eq!(on(&node("n", "us-1")).len(), 1);
}

#[test]
fn among_very_many_classes_each_rule_and_each_change_has_its_own() {
    let many = (0..12).map(|nth| reading("permit", &format!("/g{nth}"), &format!("in(g{nth})")));
    let many = RUN.to_owned() + &many.collect::<String>() + &reading("permit", "/x", "in(p)");
    let [old, new] =
        ["!in(q)", "!in(q) && !in(r)"].map(|when| many.clone() + &reading("forbid", "/x", when));
    let found = classes(&new, &Node::local(), Some(&old));
    let changed = found.classes.iter().filter(|class| class.is_changed);
    assert_eq!(groups(changed), ["p+r"]);
    assert!(found.classes[1].is_changed && !found.lacks_a_changed_one);
    let all = groups(&found.classes);
    assert!(
        (0..12).all(|nth| all.contains(&format!("g{nth}"))),
        "{all:?}"
    );
    assert!(found.gaps.first().unwrap().contains("combinations"));
}

#[test]
fn a_test_that_no_search_can_settle_is_named() {
    let when = r#"(if in(p) then "a" else "b") like "a*""#;
    let cedar = RUN.to_owned() + &reading("permit", "/x", when);
    let found = classes(&cedar, &Node::local(), None);
    assert!(groups(&found.classes).contains(&"p".into()));
    assert!(found.gaps.first().unwrap().contains("tells apart"));
}

#[test]
fn only_the_changed_classes_of_node_are_listed() {
    let nodes = [("a", "eu-1"), ("b", "us"), ("c", "eu-2")].map(|(name, zone)| node(name, zone));
    let changed = |old: &str, new: &str| -> Vec<String> {
        let classes = set(new).changed_node_classes(Some(&set(old)), "a", &nodes.each_ref());
        let names = |members: Vec<&Node>| members.iter().map(|it| it.name.clone()).collect();
        classes.into_iter().map(names).collect()
    };
    let in_eu = RUN.to_owned() + &reading("permit", "/x", IN_EU);
    assert_eq!(changed(RUN, &in_eu), ["ac"]);
    let everywhere = in_eu.clone() + &reading("permit", "/y", "true");
    assert_eq!(changed(&in_eu, &everywhere), ["ac", "b"]);
}

#[test]
fn a_teams_command_gets_no_group_that_the_top_gives_rights_to() {
    let boundary = reading("permit", "/web", "!in(leads) || in(auditors)");
    let top = format!(
        r#"{RUN} {} @boundary("web") {boundary}"#,
        reading("permit", "/pay", "in(admins)")
    );
    let toml = "edition = 2\n[teams.web]\nauthors = ['leads', 'owners']";
    let files = [
        ("top.cedar", top.as_str()),
        ("top.toml", toml),
        ("teams/web/tasks.toml", "[tasks.a]"),
        (
            "teams/web/main.cedar",
            &reading("permit", "/web/x", "in(interns)"),
        ),
    ];
    let set = PolicySet::compile(&PolicyFolder::from_files(files).unwrap()).unwrap();
    let wanted = caller(&["admins", "auditors", "interns"]);
    let given = set.within_reach_of_team("web/a", &wanted);
    assert_eq!(given.groups, ["interns", "leads"]);
}

#[test]
fn each_named_path_has_an_edge_inside_and_one_beside() {
    let cedar = reading("permit", "/srv", "true")
        + &reading("forbid", "/srv/pay", "true")
        + &reading("permit", "/other", "in(p)");
    let edges = decider(&cedar).path_edges().edges;
    let at = |path: &str| {
        let edge = edges.iter().find(|edge| edge.path.as_str() == path);
        edge.map(|edge| (edge.region.as_str(), edge.allowed.to_string()))
    };
    for (path, region, allowed) in [
        ("/srv", "/srv", "read"),
        ("/srv.stockade-beside", "/", "none"),
        ("/srv/pay", "/srv/pay", "none"),
        ("/srv/pay.stockade-beside", "/srv", "read"),
        ("/other", "/other", "none"),
        ("/workspace", "/workspace", "read, write"),
    ] {
        assert_eq!(at(path), Some((region, allowed.into())), "{path}");
    }
}

#[test]
fn each_rule_about_hosts_has_edges_on_both_sides_and_none_is_a_metadata_service() {
    let cedar = r#"
        permit (principal, action == Action::"request", resource in Host::"a.example")
        when { context.port == 8443 && context.method == "PUT" && context.path like "/v1/*" };
        forbid (principal, action == Action::"request", resource) when { context.path == "/v1/admin" };
        forbid (principal, action == Action::"connect", resource == Host::"169.254.169.254");"#;
    let edges = decider(cedar).host_edges().edges;
    let is_allowed = |host: &str, port, method: &str, target: &str| {
        let request = Some((method.to_owned(), target.to_owned()));
        let mut all = edges.iter();
        all.find(|it| (it.host.as_str(), it.port, &it.request) == (host, port, &request))
            .map(|edge| edge.is_allowed)
    };
    assert_eq!(
        is_allowed("a.example", 8443, "PUT", "/v1/admin"),
        Some(false)
    );
    assert_eq!(
        is_allowed("a.example", 8443, "PUT", "/v1/adminx"),
        Some(true)
    );
    assert_eq!(
        is_allowed("stockade.a.example", 8443, "PUT", "/v1/adminx"),
        Some(true)
    );
    assert_eq!(is_allowed("a.example", 8444, "GET", "/"), Some(false));
    assert_eq!(
        is_allowed("stockade-a.example", 443, "GET", "/"),
        Some(false)
    );
    let of_class = |class| edges.iter().filter(move |it| classify(it.address) == class);
    assert_eq!(of_class(AddressClass::Never).count(), 0);
    assert!(of_class(AddressClass::Private).count() > 0);
    assert!(of_class(AddressClass::Private).all(|edge| !edge.is_allowed));
}

#[test]
fn a_probes_new_keys_are_checked_and_keep_it_from_old_nodes() {
    let compile = |keys: &str| {
        let toml = format!("{TASKS}[probes.p]\ntask = 'a'\ncommand = ['true']\n{keys}");
        PolicySet::compile(&folder(RUN, &toml)).map_err(|mistakes| format!("{mistakes:?}"))
    };
    let (plain, stopping) = ("control = 'b'", "control = 'b'\nstops_task = true");
    let [plain, stopping] = [plain, stopping].map(|keys| compile(keys).unwrap());
    assert!(!plain.is_too_new_for_first_nodes() && stopping.is_too_new_for_first_nodes());
    assert_eq!(stopping.diff(&plain).removed.len(), 1);
    assert!(compile("control = 'a'\ngroups = ['p']").is_ok());
    for (keys, text) in [
        ("control = 'a'\ncontrol_groups = ['p']", "can never pass"),
        ("control = 'b'\ncaller = ''", "empty or too long"),
        ("control = 'b'\nlimit = 'cpus'", "is not a limit"),
    ] {
        assert!(compile(keys).unwrap_err().contains(text), "{keys}");
    }
}
