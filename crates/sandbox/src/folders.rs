//! A sandbox's folders, as descriptors that pass between processes.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

/// Open directories of a sandbox. Whatever is in them is hostile.
#[derive(Debug)]
pub struct Folders {
    /// `/output`.
    pub output: OwnedFd,
    /// `/workspace`, with no forbidden path masked.
    pub workspace: OwnedFd,
    /// The workspace as it began, if [`Spec::keep_original`] was set.
    pub original: Option<OwnedFd>,
    /// With `original`: a folder for copies of what the caller adds later. It shares the task's
    /// `disk` limit, and no path in the sandbox leads to it.
    pub added: Option<OwnedFd>,
    /// The inputs alone, if `original` also shows the files of a snapshot or an image.
    pub inputs: Option<OwnedFd>,
}

impl Folders {
    /// The place of `added` among the descriptors.
    pub(crate) const ADDED: usize = 3;

    /// The descriptors, in the order of the fields.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        [&self.output, &self.workspace]
            .into_iter()
            .chain(&self.original)
            .chain(&self.added)
            .chain(&self.inputs)
            .map(AsFd::as_fd)
            .collect()
    }

    /// The reverse of [`Folders::descriptors`].
    pub fn from_descriptors(descriptors: Vec<OwnedFd>) -> Option<Self> {
        let mut rest = descriptors.into_iter();
        Some(Self {
            output: rest.next()?,
            workspace: rest.next()?,
            original: rest.next(),
            added: rest.next(),
            inputs: rest.next(),
        })
    }
}
