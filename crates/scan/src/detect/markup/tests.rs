//! Skipping ahead finds the same as judging every byte.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::*;
use crate::testing::seeded;

const SYNTAX: &str = "<|<|<a |<p |</|>| |\n|/|=|=\"|\"|'|:|x|é|_|some text that has no markup in it|\
    javascript:|<!ENTITY a \"|<?xml-stylesheet |<!ATTLIST a ";

const TAGS: &str = "<script|<SCRIPT|<x:script|<object data=a>|<frame src=a>|<portal src=a>|<iframe|\
    <Embed|<applet|<fencedframe|<meta http-equiv=a content=javascript:>|<f>DDE(|<execute-macro|\
    onclick=|ONLOAD=|values=vbscript:|formula=DDE(";

fn page() -> impl Strategy<Value = String> {
    let piece = |all: &'static str| select(Vec::from_iter(all.split('|'))).prop_map(String::from);
    let url = select(&URL_ATTRIBUTES[..]).prop_map(|name| format!(" {name}=javascript: "));
    let piece = prop_oneof![6 => piece(SYNTAX), 2 => piece(TAGS), 1 => url];
    vec(piece, 1..120).prop_map(|pieces| pieces.concat())
}

/// Every mark, and the states at the end of each window.
fn follow(
    text: &[u8],
    cut: usize,
    in_office: bool,
    next: fn(&mut Markup, &Window<'_>, usize) -> Option<usize>,
) -> Vec<(usize, String)> {
    let mut markup = Markup {
        states: 0,
        office: in_office.then(Office::default),
    };
    let mut seen = Vec::new();
    for fresh in [0..cut, cut..text.len()] {
        let mut from = fresh.start;
        let window = Window { text, fresh };
        while let Some(at) = next(&mut markup, &window, from) {
            let mut marks = Marks::default();
            markup.step(&window, at, &mut marks);
            seen.extend(marks.into_iter().map(|mark| (mark.at, mark.detail)));
            from = at + 1;
        }
        seen.push((window.fresh.end, markup.states.to_string()));
    }
    seen
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn skipping_misses_nothing(page in page(), cut: Index, in_office: bool) {
        let (text, cut) = (page.as_bytes(), cut.index(page.len()));
        prop_assert_eq!(
            follow(text, cut, in_office, Markup::next_of_interest),
            follow(text, cut, in_office, |_, window, at| window.fresh.contains(&at).then_some(at))
        );
    }

    #[test]
    fn the_nearest_byte_is_found(text in vec(prop_oneof![any::<u8>(), b'!'..=b'='], 0..60)) {
        prop_assert_eq!(find_near(b'<', b'"', &text), memchr::memchr2(b'<', b'"', &text));
    }
}
