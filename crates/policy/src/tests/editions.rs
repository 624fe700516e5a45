use super::*;

const RUN: &str = "permit (principal, action == Action::\"run\", resource);";

/// What `check` says of a permit with this annotation.
fn findings(annotation: &str, top: &str) -> Vec<(Severity, usize, String)> {
    let cedar = format!("@id(\"a\")\n{annotation}\n{RUN}");
    let found = folder(&cedar, &format!("{top}\n[tasks.a]")).check();
    let found = found.into_iter();
    found.map(|m| (m.severity, m.line, m.message)).collect()
}

#[test]
fn the_first_edition_warns_of_the_new_annotations_and_decides_as_before() {
    for annotation in [
        "@boundary(\"web\")",
        "@expires(\"2001-01-31\")",
        "@shadow",
        "@approval(\"leads\")",
    ] {
        let [(Severity::Warning, 2, message)] = &findings(annotation, "")[..] else {
            panic!("{annotation}");
        };
        assert!(message.contains("no effect without edition 2"), "{message}");
        let decider = decider(&format!("{annotation} {RUN}"));
        assert!(decider.run(&Limits::default()).is_ok());
    }
}

#[test]
fn edition_2_refuses_an_annotation_that_is_close_to_ours() {
    for key in [
        "aproval",
        "Approval",
        "requiresApproval",
        "expiry",
        "expiration",
        "shadowed",
        "boundry",
        "advise",
    ] {
        let annotation = format!("@{key}(\"x\")");
        let message = format!("the annotation `{key}` has no effect");
        let refusal = [(Severity::Error, 2, message)];
        assert_eq!(findings(&annotation, "edition = 2"), refusal);
        let first = findings(&annotation, "");
        assert!(first.iter().all(|found| found.0 == Severity::Warning));
    }
    for own in ["@owner(\"web\")", "@ticket(\"SEC-1\")", "@privateVarTmp"] {
        assert_eq!(findings(own, "edition = 2"), []);
    }
}

#[test]
fn edition_2_never_ignores_an_annotation_that_it_cannot_honour() {
    for annotation in ["@boundary", "@expires(\"soon\")", "@shadow", "@approval"] {
        let found = findings(annotation, "edition = 2");
        assert!(matches!(found[..], [(Severity::Error, 2, _)]), "{found:?}");
    }
}

#[test]
fn a_new_folder_is_of_edition_2() {
    let files = STARTER.iter().filter(|(name, _)| !name.ends_with("schema"));
    let starter = PolicyFolder::from_files(files.copied()).unwrap();
    let set = PolicySet::compile(&starter).unwrap();
    assert_eq!(set.settings.edition, settings::Edition::Second);
}
