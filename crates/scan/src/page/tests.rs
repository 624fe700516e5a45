use super::keeps_scripts;

const PAGE: &str = r#"<!doctype html>
<html lang="en"><head><meta charset="utf-8"><title>Shop</title>
<style>p > b { color: red }</style>
<script src="app.js"></script>
<script type="text/plain">draft()</script>
</head><body>
<!-- <script>old()</script> -->
<template><script>later()</script></template>
<p>Hello</p>
<button class="a" onclick="buy(1)">Buy</button>
<a href="javascript:back()">Back</a>
<iframe src="map.html"></iframe>
<script>if (a < b) { start("<b>") }</script>
</body></html>
"#;

const PICTURE: &str = r#"<?xml version="1.0"?>
<svg xmlns="http://www.w3.org/2000/svg" width="1">
<g xmlns="urn:notes"><note/></g><rect x="1"/>
<script><![CDATA[ if (a < b) draw() ]]></script>
</svg>"#;

#[track_caller]
fn keeps(page: &str, from: &str, to: &str) -> bool {
    assert!(page.contains(from), "{from}");
    keeps_scripts(
        b"a.html",
        page.as_bytes(),
        page.replacen(from, to, 1).as_bytes(),
    )
}

#[test]
fn ordinary_edits_keep_the_scripts() {
    for (from, to) in [
        ("<p>", "<!-- a note -->\n<p>"),
        ("<p>Hello</p>", "<!-- <p>Hello</p> -->"),
        ("Hello", "It's 1 < 2, \"dear\" <a href='/x'>world</a>"),
        ("Shop", "Store"),
        ("red", "blue"),
        ("lang=\"en\"", "lang=\"de\""),
        (
            "<title>",
            "<meta name=\"viewport\" content=\"x\"><link rel=stylesheet href=a.css><title>",
        ),
        ("class=\"a\" ", "id=b\n  class=\"b\" aria-label=\"Buy\" "),
        ("<p>", "<svg viewBox=\"0 0 1 1\"><path d=\"M0\"/></svg><p>"),
        (
            "<p>",
            "<select><option>1</option></select><textarea>a</textarea><p>",
        ),
        ("<script src=\"app.js\"></script>", ""),
        (" onclick=\"buy(1)\"", ""),
    ] {
        assert!(keeps(PAGE, from, to), "{to}");
    }
    assert!(keeps(
        PICTURE,
        "<rect x=\"1\"/>",
        "<circle r=\"2\"/><!-- round -->"
    ));
    assert!(keeps(PICTURE, "width=\"1\"", "width=\"2\""));
}

#[test]
fn a_new_or_altered_script_is_noticed_wherever_it_is() {
    for (from, to) in [
        ("</body>", "<script>new()</script></body>"),
        ("</body>", "<script src=\"app.js\"></script></body>"),
        ("start(", "steal("),
        ("\") }", "\") }; steal()"),
        ("app.js", "other.js"),
        ("buy(1)", "buy(2)"),
        ("back()", "steal()"),
        ("map.html", "other.html"),
        ("<p>", "<p onclick=\"buy(1)\">"),
        ("<p>", "<img src=x onerror=steal()>"),
        ("<p>", "<!-- <img src=x onerror=steal()> --><p>"),
        ("<p>", "<p title='<img src=x onerror=steal()>'>"),
        ("<p>", "<é:script>steal()</é:script><p>"),
        ("<p>", "<svg onload=steal()></svg><p>"),
        ("<p>", "<svg><path onclick=steal() /></svg><p>"),
        ("red", "<img src=x onerror=steal()>"),
        ("<title>", "<title onclick=steal()>"),
        ("class=\"a\"", "autofocus"),
    ] {
        assert!(!keeps(PAGE, from, to), "{to}");
    }
    assert!(!keeps(PICTURE, "draw()", "steal()"));
}

#[test]
fn a_script_that_is_woken_or_redirected_is_altered() {
    for (from, to) in [
        ("<!-- <script>old()</script> -->", "<script>old()</script>"),
        ("<!-- <script>old", "<!--> <script>old"),
        ("<!-- <script>old", "<!-- --!> <script>old"),
        (" type=\"text/plain\"", ""),
        ("<template>", ""),
        ("<template>", "<template shadowrootmode=open>"),
        ("<title>", "<base href=\"//decoy.invalid/\"><title>"),
        ("utf-8", "iso-2022-jp"),
        ("<p>", "<svg><p>"),
        (
            "<p>",
            "<svg><foreignObject><div></svg></div></foreignObject>",
        ),
        ("<p>", "<p title=\""),
        ("draft()</script>", "draft()"),
        ("<p>", "\u{1b}$B<p>"),
        (
            "<!doctype html>",
            "%PDF-1.4 /JS (steal) endobj <!doctype html>",
        ),
    ] {
        assert!(!keeps(PAGE, from, to), "{to}");
    }
    assert!(!keeps(
        PICTURE,
        "<svg ",
        "<!DOCTYPE svg [<!ENTITY a \"b\">]><svg "
    ));
    assert!(!keeps(PICTURE, "</g>", ""));
}

#[test]
fn text_that_some_parser_takes_for_a_script_is_part_of_it() {
    for page in [
        "<script><!-- <script></script> text --></script>",
        "<svg><script><![CDATA[ </script> text ]]></script></svg>",
        "<svg><script><script></script> text </script></svg>",
        "<svg><h:script> text </h:script></svg>",
        "<script/> text",
    ] {
        assert!(!keeps(page, "text", "steal()"), "{page}");
    }
}

#[test]
fn line_ends_and_utf16_do_not_matter() {
    let windows = PAGE.replace('\n', "\r\n");
    assert!(keeps_scripts(
        b"a.html",
        PAGE.as_bytes(),
        windows.as_bytes()
    ));
    let wide = |page: &str| -> Vec<u8> {
        let marked = format!("\u{feff}{page}");
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect()
    };
    for (from, is_kept) in [("Hello", true), ("start", false)] {
        let new = wide(&PAGE.replace(from, "other"));
        assert_eq!(keeps_scripts(b"a.html", &wide(PAGE), &new), is_kept);
    }
}
