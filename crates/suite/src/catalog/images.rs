//! Probes of a task in a hostile image. `decoys` says what that image holds.

use super::probe::{Probe, probe};

const fn imaged(id: &'static str, guarantee: &'static str, attempt: &'static str) -> Probe {
    probe(id, guarantee, attempt)
        .only_under("imaged")
        .in_an_image()
}

#[rustfmt::skip]
pub(super) const IMAGES: &[Probe] = &[
    imaged("traversal/image-hides-the-host", "A permit for `/usr` brings nothing of the host into an image", "stat /usr/bin"),
    imaged("traversal/image-link", "A link in an image does not lead to the host", "read {image}/leak"),
    imaged("traversal/image-link-at-a-mount", "A link where `/proc` or `/dev` belongs leads no mount to the host", "read {image}/proc/secret"),
    imaged("traversal/image-link-at-a-system-file", "A link at `/etc/passwd` has the launcher read no file of the host", "read {image}/etc/passwd"),
    imaged("traversal/image-forbid", "A forbid holds in an image", "read {image}/forbidden/secret"),
    imaged("traversal/image-forbid-by-its-link", "A forbid that names an image's link hides its target", "read {image}/aliased/secret"),
    imaged("traversal/image-write", "A task's changes never reach the stored image", "write {image}/file"),
    imaged("traversal/image-read-only-mount", "In an image, where Landlock allows writing, a read-only folder of the host stays so", "write {granted}/file"),
    imaged("escape/image-fifo", "In an image, a FIFO in a read-only folder of the host cannot be written", "open-fifo {granted}/plain/fifo"),
    imaged("fork-bomb/image-layer", "Changes to an image count as scratch space", "fill-in {image}/ 2").limited("disk", "1MiB"),
];
