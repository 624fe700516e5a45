//! A node that signs passes at times of a test's choosing.

use std::collections::BTreeMap;

use jiff::Timestamp;
use stockade_protocol::{
    Blob,
    audit::{
        Event, Suite, What,
        chain::{Position, Record},
    },
    evidence::{Counts, Host, Interim, Pass, Uncontained},
    pki::NodeKey,
    suite::{SuiteReport, Verdict},
};

use crate::{Member, Period, Report, Summary, Timeline, Topic};

const MARKUP: &str = "</script><img src=x>";

pub(crate) fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

/// From second 1000 to 2000, in which a pass counts for 300.
pub(crate) fn period() -> Period {
    Period {
        since: at(1000),
        until: at(2000),
        made: at(2000),
        max_age_seconds: 300,
        retained_from: None,
    }
}

pub(crate) struct TestNode {
    private_key: Blob,
    pub(crate) key: NodeKey,
    pub(crate) interim: Interim,
    pub(crate) records: Vec<Record>,
}

fn started(second: i64) -> Interim {
    Interim {
        process: at(second),
        previous: None,
        offline: Vec::new(),
        revision_changed: None,
    }
}

impl TestNode {
    pub(crate) fn new() -> Self {
        let private_key = NodeKey::generate_private().unwrap();
        Self {
            key: NodeKey::from_request(&NodeKey::request(&private_key).unwrap()).unwrap(),
            private_key,
            interim: started(0),
            records: Vec::new(),
        }
    }

    pub(crate) fn restart(&mut self, second: i64) {
        self.interim = started(second);
    }

    pub(crate) fn pass(&mut self, seconds: &[i64]) {
        seconds.iter().for_each(|at| self.pass_with(*at, |_| {}));
    }

    pub(crate) fn escape(&mut self, second: i64) {
        self.pass_with(second, |pass| {
            pass.counts.escaped = 1;
            pass.questions.insert("no_host_access".into(), pass.counts);
            pass.not_contained.push(Uncontained {
                id: "secret-read/file".into(),
                task: Some(MARKUP.into()),
                verdict: Verdict::Escaped,
                reason: MARKUP.into(),
                count: 1,
            });
        });
    }

    pub(crate) fn pass_with(&mut self, second: i64, change: impl FnOnce(&mut Pass)) {
        let mut pass = Pass {
            node: self.key.node_id(),
            key: self.key.clone(),
            time: at(second),
            revision: Some(1),
            policy_hash: None,
            complete: true,
            tasks: Vec::new(),
            tasks_covered: 0,
            classes: 0,
            edges: 0,
            left_out: Vec::new(),
            counts: Counts {
                contained: 1,
                ..Counts::default()
            },
            questions: BTreeMap::new(),
            not_contained: Vec::new(),
            host: Host {
                name: MARKUP.into(),
                kernel: MARKUP.into(),
                version: MARKUP.into(),
                binary: None,
            },
            interim: self.interim.clone(),
        };
        change(&mut pass);
        self.interim = Interim {
            previous: Some(pass.digest()),
            ..started(self.interim.process.as_second())
        };
        let suite = Suite {
            pass: Some(pass.sign(&self.private_key).unwrap().into()),
            verdict: Verdict::Contained,
            ..Suite::from(&SuiteReport::default())
        };
        self.records.push(Record {
            seq: self.records.len() as u64 + 1,
            logged: at(second),
            event: Event {
                time: at(second),
                ..Event::now(What::Suite(suite))
            },
        });
    }

    pub(crate) fn suite(&mut self, record: usize) -> &mut Suite {
        match &mut self.records[record].event.what {
            What::Suite(suite) => suite,
            other => panic!("{other:?}"),
        }
    }

    /// Its records go through JSON, as they do in the log.
    pub(crate) fn timeline(&self, member: Member, period: Period) -> Timeline {
        let mut timeline = Timeline::new(self.key.node_id(), member, period);
        for record in &self.records {
            timeline.take(serde_json::from_str(&serde_json::to_string(record).unwrap()).unwrap());
        }
        timeline
    }
}

/// Of one node, with a failure and a gap.
pub(crate) fn report() -> Report {
    let mut node = TestNode::new();
    node.escape(900);
    node.pass(&[1100, 1300]);
    let member = Member {
        labels: [(MARKUP.into(), MARKUP.into())].into(),
        ..Member::default()
    };
    let nodes = Vec::from_iter(node.timeline(member, period()).finish(None));
    let probes = BTreeMap::from([("secret-read/file".into(), MARKUP.into())]);
    Report {
        period: period(),
        requested_by: MARKUP.into(),
        only: [MARKUP.into()].into(),
        log: Position::default(),
        successions: Vec::new(),
        summary: Summary::of(&period(), &nodes),
        questions: Topic::all(&nodes, &probes),
        revisions: vec![crate::Revision {
            revision: 1,
            digest: MARKUP.into(),
            time: at(0),
            author: MARKUP.into(),
            message: MARKUP.into(),
            stage: MARKUP.into(),
            failure: Some(MARKUP.into()),
        }],
        nodes,
    }
}
