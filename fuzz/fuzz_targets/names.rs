//! Names and quantities. A normal form must be its own normal form.
#![no_main]

use std::fmt::Display;
use std::str::FromStr;

use libfuzzer_sys::fuzz_target;
use stockade_policy::{
    ByteSize, Count, Cpus, HostName, PackageName, RequestPath, SandboxPath, TimeSpan,
};

fn is_stable<T: FromStr + Display>(text: &str) {
    if let Ok(normal) = text.parse::<T>().map(|value| value.to_string()) {
        assert_eq!(
            normal.parse::<T>().ok().map(|again| again.to_string()),
            Some(normal)
        );
    }
}

fuzz_target!(|text: &str| {
    is_stable::<HostName>(text);
    is_stable::<RequestPath>(text);
    is_stable::<PackageName>(text);
    is_stable::<SandboxPath>(text);
    let _ = HostName::parse_with_port(text);
    let _ = (
        text.parse::<ByteSize>(),
        text.parse::<TimeSpan>(),
        text.parse::<Cpus>(),
        text.parse::<Count>(),
    );
});
