//! Lays stored layers over each other in memory, and then makes the result on disk.
//!
//! Every path in a [`Tree`] has only folders above it. Links are followed here, where they cannot
//! leave the image, so the kernel never has one to follow.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, CWD, Mode};
use rustix::io::Errno;
use stockade_protocol::Code;
use stockade_switches::{Guard, is_on};

use super::report::{self, Kind, Member, Time};
use super::{BLOCK, FILES, LONGEST_NAME, LONGEST_PATH, MEMBERS, Spend};
use crate::error::{Result, disk, quote, refused};

const WHITEOUT: &[u8] = b".wh.";
/// A whiteout of all that the lower layers have in a folder.
const OPAQUE: &[u8] = b".wh..wh..opq";

const MOST_LINKS: usize = 40;
const DEEPEST: usize = 128;
/// Bounds the memory and the time of a merge. A path counts for its length, plus `PER_PATH`,
/// whenever it is added or looked up. That is enough for some two million members.
const MOST_WORK: usize = 512 << 20;
const PER_PATH: usize = 128;

/// Makes `root`, which must not exist, from the stored `layers`, the lowest first.
pub(crate) fn build(layers: &[PathBuf], root: &Path, spend: Spend<'_>) -> Result<()> {
    let mut tree = Tree::default();
    for (layer, folder) in layers.iter().enumerate() {
        // A whiteout hides only what the lower layers have, wherever it stands in its own.
        each_member(folder, |_, member| tree.white_out(&member.path))?;
        each_member(folder, |position, member| {
            tree.add(Content { layer, position }, member)
        })?;
    }
    tree.make(layers, root, spend)
}

fn each_member(layer: &Path, mut take: impl FnMut(usize, Member) -> Result<()>) -> Result<()> {
    let mut members = BufReader::new(File::open(layer.join(MEMBERS)).map_err(disk)?);
    std::iter::from_fn(|| report::read(&mut members).transpose())
        .enumerate()
        .try_for_each(|(position, member)| take(position, member.map_err(disk)?))
}

#[derive(Default)]
struct Tree {
    /// In this order a folder comes before what it holds. The root is not among them.
    nodes: BTreeMap<Vec<u8>, Node>,
    work: usize,
}

#[derive(Clone)]
enum Node {
    Folder(u32, Time),
    File(Content),
    Symlink(Vec<u8>, Time),
}

/// Where a file's bytes are stored.
#[derive(Clone, Copy, Eq, Hash, PartialEq)]
struct Content {
    layer: usize,
    position: usize,
}

impl Tree {
    /// It follows no link: a layer that turns a link into a folder must not empty the link's target.
    fn white_out(&mut self, path: &[u8]) -> Result<()> {
        let (parent, name) = split(path);
        if name == OPAQUE {
            self.count(path.len())?;
            self.empty(parent);
        } else if let Some(hidden) = name.strip_prefix(WHITEOUT) {
            self.count(path.len())?;
            self.remove(&join(parent, hidden));
        }
        Ok(())
    }

    fn add(&mut self, content: Content, member: Member) -> Result<()> {
        if member.path.is_empty() || names(&member.path).any(|name| name.starts_with(WHITEOUT)) {
            return self.count(member.path.len());
        }
        let node = match member.kind {
            Kind::File(_) => Some(Node::File(content)),
            Kind::Folder => Some(Node::Folder(member.mode, member.modified)),
            Kind::Symlink(target) => Some(Node::Symlink(target, member.modified)),
            Kind::HardLink(target) => self.linked(&member.path, &target)?,
            Kind::Special => None,
        };
        let path = self.locate(&member.path)?;
        if !matches!(node, Some(Node::Folder(..))) {
            self.remove(&path);
        }
        match node {
            Some(node) => self.insert(path, node),
            None => self.count(path.len()),
        }
    }

    /// What a hard link at `path` stands for.
    fn linked(&mut self, path: &[u8], target: &[u8]) -> Result<Option<Node>> {
        let located = self.locate(target)?;
        match self.nodes.get(&located) {
            Some(node @ (Node::File(_) | Node::Symlink(..))) => Ok(Some(node.clone())),
            _ => Err(refused(format_args!(
                "its hard link {} names {}, which is no file of the image",
                quote(path),
                quote(target)
            ))),
        }
    }

    /// Where `path` lies once the links above it are followed, as a task would follow them.
    /// Folders that are missing on the way are added.
    fn locate(&mut self, path: &[u8]) -> Result<Vec<u8>> {
        let (parent, last) = split(path);
        if matches!(self.nodes.get(parent), Some(Node::Folder(..))) {
            return Ok(path.to_vec());
        }
        let mut ahead: Vec<Vec<u8>> = names(parent).rev().map(Vec::from).collect();
        let (mut at, mut links) = (Vec::new(), 0);
        while let Some(name) = ahead.pop() {
            self.count(at.len() + name.len())?;
            if name == b".." {
                at.truncate(split(&at).0.len());
                continue;
            }
            let next = join(&at, &name);
            match self.nodes.get(&next) {
                Some(Node::Folder(..)) => at = next,
                Some(Node::Symlink(..)) if !is_on(Guard::LayerLinks) => at = next,
                Some(Node::Symlink(target, _)) if links < MOST_LINKS => {
                    links += 1;
                    if target.starts_with(b"/") {
                        at.clear();
                    }
                    ahead.extend(names(target).rev().map(Vec::from));
                    self.count(target.len())?;
                }
                Some(Node::Symlink(..)) => {
                    let path = quote(path);
                    return Err(refused(format_args!("{path} lies behind a loop of links")));
                }
                Some(Node::File(_)) | None => {
                    self.insert(next.clone(), Node::Folder(0o755, Time::default()))?;
                    at = next;
                }
            }
        }
        Ok(join(&at, last))
    }

    fn insert(&mut self, path: Vec<u8>, node: Node) -> Result<()> {
        if path.len() > LONGEST_PATH
            || split(&path).1.len() > LONGEST_NAME
            || names(&path).count() > DEEPEST
        {
            let path = quote(path);
            return Err(refused(format_args!("{path} is too long or too deep")));
        }
        if let Node::Symlink(target, _) = &node {
            self.count(target.len())?;
        }
        self.count(path.len())?;
        self.nodes.insert(path, node);
        Ok(())
    }

    fn remove(&mut self, path: &[u8]) {
        if let Some(Node::Folder(..)) = self.nodes.remove(path) {
            self.empty(path);
        }
    }

    fn empty(&mut self, folder: &[u8]) {
        if folder.is_empty() {
            return self.nodes.clear();
        }
        // `0` is the byte after `/`.
        let inside = [folder, b"/"].concat()..[folder, b"0"].concat();
        self.nodes.extract_if(inside, |_, _| true).for_each(drop);
    }

    fn count(&mut self, bytes: usize) -> Result<()> {
        self.work += bytes + PER_PATH;
        match self.work > MOST_WORK {
            true => Err(Code::TooLarge.problem("its layers have too many members")),
            false => Ok(()),
        }
    }

    fn make(&self, layers: &[PathBuf], root: &Path, spend: Spend<'_>) -> Result<()> {
        fs::create_dir(root).map_err(disk)?;
        let top = File::open(root).map_err(disk)?;
        let mut originals = Originals {
            layers,
            spares: root.with_extension("spares"),
            copies: HashMap::new(),
        };
        for (path, node) in &self.nodes {
            let name = OsStr::from_bytes(path);
            let is_file = matches!(node, Node::File(_));
            spend(split(path).1.len() as u64 + if is_file { 32 } else { BLOCK })?;
            match node {
                Node::Folder(..) => rustix::fs::mkdirat(&top, name, Mode::RWXU).map_err(disk)?,
                Node::Symlink(target, _) => {
                    rustix::fs::symlinkat(OsStr::from_bytes(target), &top, name).map_err(disk)?;
                }
                Node::File(content) => originals.link(*content, &top, name, spend)?,
            }
        }
        for (path, node) in &self.nodes {
            let name = OsStr::from_bytes(path);
            if let Node::Folder(mode, _) = node {
                rustix::fs::chmodat(&top, name, Mode::from_raw_mode(*mode), AtFlags::empty())
                    .map_err(disk)?;
            }
            if let Node::Folder(_, time) | Node::Symlink(_, time) = node {
                rustix::fs::utimensat(&top, name, &time.for_kernel(), AtFlags::SYMLINK_NOFOLLOW)
                    .map_err(disk)?;
            }
        }
        rustix::fs::fchmod(&top, Mode::from_raw_mode(0o755)).map_err(disk)
    }
}

/// The files that a root's hard links lead to.
struct Originals<'a> {
    layers: &'a [PathBuf],
    spares: PathBuf,
    /// A file takes only so many links. One image that uses them up must not break another.
    copies: HashMap<Content, PathBuf>,
}

impl Originals<'_> {
    fn link(&mut self, content: Content, top: &File, name: &OsStr, spend: Spend<'_>) -> Result<()> {
        let link = |from: &Path| rustix::fs::linkat(CWD, from, top, name, AtFlags::empty());
        let Content { layer, position } = content;
        let folder = self.layers.get(layer).ok_or_else(|| disk(Errno::NOENT))?;
        let stored = folder.join(FILES).join(position.to_string());
        match link(self.copies.get(&content).unwrap_or(&stored)) {
            Err(Errno::MLINK) => {}
            linked => return linked.map_err(disk),
        }
        let facts = stored.metadata().map_err(disk)?;
        spend(facts.len() + BLOCK)?;
        let copy = self.spares.join(format!("{layer}-{position}"));
        let _ = fs::remove_file(&copy);
        fs::create_dir_all(&self.spares)
            .and_then(|()| fs::copy(&stored, &copy))
            .and_then(|_| File::open(&copy)?.set_modified(facts.modified()?))
            .map_err(disk)?;
        link(&copy).map_err(disk)?;
        self.copies.insert(content, copy);
        Ok(())
    }
}

fn names(path: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    let names = path.split(|&byte| byte == b'/');
    names.filter(|name| !matches!(*name, b"" | b"."))
}

/// The parent, which is empty for the root, and the last name.
fn split(path: &[u8]) -> (&[u8], &[u8]) {
    let mut parts = path.rsplitn(2, |&byte| byte == b'/');
    let name = parts.next().unwrap_or_default();
    (parts.next().unwrap_or_default(), name)
}

fn join(parent: &[u8], name: &[u8]) -> Vec<u8> {
    match parent {
        [] => name.to_vec(),
        _ => [parent, b"/", name].concat(),
    }
}
