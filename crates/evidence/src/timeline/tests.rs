use std::slice;

use super::*;
use crate::{
    fixtures::{TestNode, at, period},
    report::{State::*, Summary},
};

/// Where each span ends, and its state.
fn ends(node: &Node) -> Vec<(i64, State)> {
    let spans = node.spans.iter();
    spans
        .map(|span| (span.to.as_second(), span.state))
        .collect()
}

/// The report on a node that answers when it is asked.
fn asked(node: &TestNode) -> Node {
    let timeline = node.timeline(Member::default(), period());
    timeline.finish(Some(&node.interim)).unwrap()
}

fn is_all_clear(node: &Node) -> bool {
    Summary::of(&period(), slice::from_ref(node)).all_clear
}

fn steady() -> TestNode {
    let mut node = TestNode::new();
    node.pass(&[900, 1200, 1500, 1800]);
    node
}

#[test]
fn the_last_pass_counts_only_if_the_node_answers_and_has_run_no_other() {
    let mut node = steady();
    assert_eq!(ends(&asked(&node)), [(2000, Contained)]);
    assert!(is_all_clear(&asked(&node)));
    let silent = node.timeline(Member::default(), period()).finish(None);
    let silent = silent.unwrap();
    assert_eq!(ends(&silent), [(1800, Contained), (2000, Offline)]);
    assert!(!is_all_clear(&silent));
    node.escape(1900);
    node.records.pop();
    assert_eq!(ends(&asked(&node)), [(1800, Contained), (2000, Missing)]);
}

#[test]
fn a_restart_an_outage_a_new_revision_and_a_late_pass_are_gaps() {
    let mut node = TestNode::new();
    node.pass(&[900, 1050]);
    node.restart(1100);
    node.pass_with(1110, |pass| pass.complete = false);
    node.pass(&[1120]);
    node.interim.offline.push((at(1150), at(1160)));
    node.interim.revision_changed = Some(at(1190));
    node.pass_with(1200, |pass| pass.left_out.push("a class".into()));
    node.pass(&[1300, 1900]);
    node.interim.offline.push((at(1950), at(1960)));
    let expected = [
        (1050, Contained),
        (1100, Offline),
        (1120, Unprobed),
        (1150, Contained),
        (1160, Offline),
        (1190, Contained),
        (1200, Unprobed),
        (1300, Partial),
        (1600, Contained),
        (1900, Overdue),
        (1950, Contained),
        (1960, Offline),
        (2000, Contained),
    ];
    assert_eq!(ends(&asked(&node)), expected);
}

#[test]
fn a_failure_cannot_be_hidden_by_removing_or_editing_its_record() {
    let failed = || {
        let mut node = TestNode::new();
        node.pass(&[900, 1200]);
        node.escape(1400);
        node.pass(&[1500, 1800]);
        node
    };
    let report = asked(&failed());
    let expected = [(1400, Contained), (1500, Escaped), (2000, Contained)];
    assert_eq!(ends(&report), expected);
    assert_eq!((report.failed_passes, report.findings[0].seq), (1, 3));
    assert!(report.failed_questions.contains("no_host_access"));

    let mut removed = failed();
    removed.records.remove(2);
    let expected = [(1200, Contained), (1500, Missing), (2000, Contained)];
    assert_eq!(ends(&asked(&removed)), expected);

    let mut edited = failed();
    edited.suite(2).pass.as_mut().unwrap().pass.counts.escaped = 0;
    let expected = [(1400, Unsigned), (1500, Missing), (2000, Contained)];
    assert_eq!(ends(&asked(&edited)), expected);

    // The forger also mends the digests that follow, and answers in the node's place.
    for record in 2..5 {
        let previous = edited.suite(record - 1).pass.clone().unwrap().pass.digest();
        let pass = &mut edited.suite(record).pass.as_mut().unwrap().pass;
        pass.interim.previous = Some(previous);
        edited.interim.previous = Some(pass.digest());
    }
    let report = asked(&edited);
    assert_eq!(ends(&report), [(2000, Unsigned)]);
    assert!(report.bad_signatures == 1 && report.last_pass.is_none());
}

#[test]
fn a_failure_just_before_a_stop_is_still_reported() {
    let mut node = steady();
    node.escape(1900);
    node.restart(1900);
    node.pass(&[1900]);
    let report = asked(&node);
    assert!(report.spans.iter().all(|span| span.state == Contained));
    assert!(report.first_failure.is_some() && !is_all_clear(&report));
}

#[test]
fn passes_without_the_nodes_own_signature_cover_nothing() {
    let mut released = steady();
    (0..4).for_each(|record| released.suite(record).pass = None);
    released.suite(1).verdict = stockade_protocol::suite::Verdict::Escaped;
    let report = released.timeline(Member::default(), period()).finish(None);
    let expected = [(1200, Unsigned), (1500, Escaped), (2000, Unsigned)];
    assert_eq!(ends(&report.unwrap()), expected);

    let (node, stranger) = (steady(), steady());
    let mut timeline = Timeline::new(node.key.node_id(), Member::default(), period());
    stranger
        .records
        .into_iter()
        .for_each(|it| timeline.take(it));
    let report = timeline.finish(Some(&stranger.interim)).unwrap();
    assert_eq!(ends(&report), [(2000, Unsigned)]);

    let member = Member {
        key: Some(stranger.key),
        ..Member::default()
    };
    let report = node.timeline(member, period()).finish(Some(&node.interim));
    assert_eq!(ends(&report.unwrap()), [(2000, Unsigned)]);
}

#[test]
fn membership_and_retention_bound_what_is_said() {
    let member = |joined, left| Member {
        joined: Some(at(joined)),
        left: Some(Departure {
            time: at(left),
            how: "removed".into(),
        }),
        ..Member::default()
    };
    let never = TestNode::new();
    let report = never.timeline(member(1100, 1200), period()).finish(None);
    let report = report.unwrap();
    assert_eq!(
        (report.from, ends(&report)),
        (at(1100), vec![(1200, Offline)])
    );
    for outside in [member(0, 900), member(2100, 2200)] {
        assert!(never.timeline(outside, period()).finish(None).is_none());
    }

    let mut node = steady();
    node.records.drain(..2);
    let cut = Period {
        retained_from: Some(at(1400)),
        ..period()
    };
    let report = node.timeline(Member::default(), cut);
    let report = report.finish(Some(&node.interim)).unwrap();
    let expected = [(1400, Expired), (1500, Overdue), (2000, Contained)];
    assert_eq!(ends(&report), expected);
    assert!(!Summary::of(&cut, &[asked(&steady())]).all_clear);
    assert!(!Summary::of(&period(), &[]).all_clear);
}

#[test]
fn a_clock_that_is_ahead_neither_extends_a_pass_nor_hides_an_outage() {
    let mut node = TestNode::new();
    node.pass(&[1500]);
    node.records[0].logged = at(1000);
    node.interim.offline.push((at(1600), at(1650)));
    let expected = [
        (1100, Contained),
        (1150, Offline),
        (1300, Contained),
        (2000, Overdue),
    ];
    assert_eq!(ends(&asked(&node)), expected);
}
