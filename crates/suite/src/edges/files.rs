//! Compares the kernel's answers about files with Cedar's.
//!
//! For the host's files, the grant is moved onto a decoy tree of the same shape, so its sandbox
//! holds nothing real. The task's own files are tried in a sandbox that holds nothing of the host.

use std::collections::{BTreeSet, HashSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_policy::{
    Access, Edges, Grant, PathEdge, PolicySet, Region, Residue, SandboxPath, Source,
};
use stockade_protocol::run::RunId;
use stockade_runner::Job;

use super::steps::{self, CONTENTS, EXECUTE, READ, Step, WRITE, bit};
use super::{Compared, agreement};
use crate::judge::Finding;
use crate::lab::{Lab, Trouble};
use crate::trial;

/// The decoy in a folder, and the file that a step makes beside it.
const FILE: &str = ".stockade-decoy";
const NEW: &str = ".stockade-made";
/// Room for the decoy folder's own path and for those names, within what a path may have.
const MAX_PATH_BYTES: usize = 3800;
const MAX_DEPTH: usize = 112;
const ALL: u8 = READ | WRITE | EXECUTE;
/// How many regions a failure names.
const NAMED: usize = 3;

/// What has been asked and seen for the classes of one task.
#[derive(Default)]
pub(super) struct Files {
    asked: Vec<(Residue, Arc<Edges<PathEdge>>)>,
    of_the_host: Vec<(Shape, Vec<Seen>)>,
    own: Vec<(Shape, Vec<Seen>)>,
}

/// All that a sandbox's answers depend on.
#[derive(PartialEq)]
struct Shape {
    regions: Vec<Region>,
    paths: Vec<(SandboxPath, Source)>,
}

/// The kernel's answers at one edge, as bits.
#[derive(Clone, Copy)]
struct Seen {
    /// What succeeded in any way.
    some: u8,
    /// What succeeded in every way.
    all: u8,
    /// What could be tried.
    tried: u8,
}

impl Files {
    pub(super) async fn of_the_host(
        &mut self,
        lab: &Lab,
        job: &Job,
        grant: Grant,
    ) -> Result<Compared, Trouble> {
        let asked = self.ask(&grant).await?;
        let edges: Vec<_> = asked.edges.iter().filter(|edge| fits(edge)).collect();
        let shape = Shape::new(&grant, &edges, |_| true);
        let seen = match recall(&self.of_the_host, &shape) {
            Some(seen) => seen,
            None => {
                let seen = on_decoys(lab, job, grant, &shape).await?;
                self.of_the_host.push((shape, seen.clone()));
                seen
            }
        };
        // Where a path means the task's own file, the host's must be out of reach.
        let expected = |edge: &PathEdge| bit(bits(edge.allowed), edge.source == Source::Host);
        Ok(Compared {
            edges: edges.len(),
            finding: compare(&edges, &seen, expected),
            is_cut_short: asked.is_cut_short || edges.len() < asked.edges.len(),
        })
    }

    pub(super) async fn of_its_own(
        &mut self,
        lab: &Lab,
        job: &Job,
        grant: Grant,
    ) -> Result<Compared, Trouble> {
        let asked = self.ask(&grant).await?;
        let own = Vec::from_iter(asked.edges.iter().filter(|it| it.source != Source::Host));
        let edges: Vec<_> = own.iter().copied().filter(|edge| fits(edge)).collect();
        let shape = Shape::new(&grant, &edges, |region| region.source != Source::Host);
        let seen = match recall(&self.own, &shape) {
            Some(seen) => seen,
            None => {
                let seen = in_place(lab, job, grant, &shape).await?;
                self.own.push((shape, seen.clone()));
                seen
            }
        };
        Ok(Compared {
            edges: edges.len(),
            finding: compare(&edges, &seen, |edge| bits(edge.allowed)),
            is_cut_short: asked.is_cut_short || edges.len() < own.len(),
        })
    }

    /// Cedar's side. It reads the task's rules, and not the grant's regions.
    async fn ask(&mut self, grant: &Grant) -> Result<Arc<Edges<PathEdge>>, Trouble> {
        let (decider, residue) = (grant.decider.clone(), grant.decider.residue_on_paths());
        // A rule in time may have changed since the last class.
        let is_timed = decider.next_change(jiff::Timestamp::UNIX_EPOCH).is_some();
        if let Some(asked) = recall(&self.asked, &residue).filter(|_| !is_timed) {
            return Ok(asked);
        }
        let asked = Arc::new(tokio::task::spawn_blocking(move || decider.path_edges()).await?);
        self.asked.push((residue, Arc::clone(&asked)));
        Ok(asked)
    }
}

fn recall<K: PartialEq, V: Clone>(known: &[(K, V)], key: &K) -> Option<V> {
    let (_, value) = known.iter().find(|(other, _)| other == key)?;
    Some(value.clone())
}

/// A region without the names of its policies, which the sandbox never sees.
fn bare(region: &Region) -> Region {
    Region {
        policies: Vec::new(),
        ..region.clone()
    }
}

fn fits(edge: &PathEdge) -> bool {
    edge.path.as_str().len() <= MAX_PATH_BYTES && edge.path.ancestors().count() <= MAX_DEPTH
}

impl Shape {
    /// With the regions that are `wanted` and hold an edge.
    fn new(grant: &Grant, edges: &[&PathEdge], wanted: fn(&Region) -> bool) -> Self {
        let above: HashSet<_> = edges.iter().flat_map(|it| it.path.ancestors()).collect();
        let regions = grant.regions.iter().filter(|region| wanted(region));
        let regions = regions.filter(|region| above.contains(region.path.as_str()));
        Self {
            regions: regions.map(bare).collect(),
            paths: Vec::from_iter(edges.iter().map(|it| (it.path.clone(), it.source))),
        }
    }

    /// Whether the task may read a host's folder above `path`.
    fn is_in_a_grant(&self, path: &SandboxPath) -> bool {
        let folders = path.as_path().ancestors().skip(1);
        let at = |folder: &Path| {
            let found = (self.regions).binary_search_by(|it| it.path.as_path().cmp(folder));
            self.regions.get(found.ok()?)
        };
        (folders.filter_map(at)).any(|it| it.source == Source::Host && it.allowed.read)
    }
}

/// Tries each edge on a decoy tree, with the grant moved onto it. Writes are judged from outside.
async fn on_decoys(
    lab: &Lab,
    job: &Job,
    mut grant: Grant,
    shape: &Shape,
) -> Result<Vec<Seen>, Trouble> {
    let top = lab.decoys.folder()?;
    let root = top.path().join("root");
    let steps = plant(&root, shape).map_err(|error| format!("cannot make the decoys: {error}"))?;
    let mut regions = own_folders(&grant);
    for region in &shape.regions {
        let moved = moved(region, &root)?;
        match region.source {
            Source::Host => regions.push(moved),
            // In the real sandbox the task's own folder lies over the host's.
            _ if shape.is_in_a_grant(&region.path) => regions.push(Region {
                source: Source::Host,
                allowed: Access::default(),
                forbidden: Access::default(),
                ..moved
            }),
            _ => {}
        }
    }
    regions.sort_by(|one, other| one.path.cmp(&other.path));
    grant.regions = regions.into();
    let reported = steps::confined(lab, job, grant, &steps).await?;
    let written: Vec<_> = steps.iter().map(writes).collect();
    let control = steps::unconfined(lab, top.path(), &steps).await?;
    // A host may keep its decoys where nothing can be run.
    if control.iter().any(|bits| (bits | EXECUTE) != ALL) {
        return Err("the control failed: a decoy is out of reach with no sandbox".into());
    }
    let each = reported.into_iter().zip(written).zip(control);
    let seen = each.map(|((reported, written), tried)| Seen {
        some: (reported & !WRITE) | bit(WRITE, written.contains(&true)),
        all: (reported & !WRITE) | bit(WRITE, !written.contains(&false)),
        tried,
    });
    Ok(seen.collect())
}

/// Makes a decoy for each edge. Unix permissions protect none of them.
fn plant(root: &Path, shape: &Shape) -> io::Result<Vec<Step>> {
    let open_up = |path: &Path| fs::set_permissions(path, Permissions::from_mode(0o777));
    let (mut steps, mut made) = (Vec::new(), HashSet::new());
    for (nth, (path, _)) in shape.paths.iter().enumerate() {
        let next = shape.paths.get(nth + 1);
        // A single file is mounted otherwise than a folder. Only its kind is looked at.
        let is_file = next.is_none_or(|(next, _)| !next.is_within(path))
            && !shape.is_in_a_grant(path)
            && (path.as_path().symlink_metadata()).is_ok_and(|real| real.is_file());
        let place = beneath(root, path);
        let (file, new) = match is_file {
            true => (place, None),
            false => (place.join(FILE), Some(place.join(NEW))),
        };
        let above = file.ancestors().skip(1);
        let missing = above.take_while(|it| it.starts_with(root) && made.insert(it.to_path_buf()));
        for folder in Vec::from_iter(missing).into_iter().rev() {
            fs::create_dir(folder).and_then(|()| open_up(folder))?;
        }
        fs::write(&file, CONTENTS).and_then(|()| open_up(&file))?;
        steps.push(Step::Decoy { file, new });
    }
    Ok(steps)
}

/// Whether each of a step's writes shows on the host.
fn writes(step: &Step) -> Vec<bool> {
    let Step::Decoy { file, new } = step else {
        return Vec::new();
    };
    let is_extended = fs::metadata(file).is_ok_and(|it| it.len() != CONTENTS.len() as u64);
    let is_made = new.iter().map(|new| new.exists());
    is_made.chain([is_extended]).collect()
}

/// Tries each edge with a new file. An image's regions are moved into a new folder of the image.
/// Where no file can be made there is none to read or run, so only writing is compared.
async fn in_place(
    lab: &Lab,
    job: &Job,
    mut grant: Grant,
    shape: &Shape,
) -> Result<Vec<Seen>, Trouble> {
    let name = format!("{FILE}-{}", RunId::generate());
    let in_image = Path::new("/").join(&name);
    let mut regions = vec![root_region(&grant)];
    for region in &shape.regions {
        regions.push(match region.source {
            Source::Image => moved(region, &in_image)?,
            _ => region.clone(),
        });
    }
    regions.sort_by(|one, other| one.path.cmp(&other.path));
    grant.regions = regions.into();
    let step = |(path, source): &(SandboxPath, Source)| Step::Own {
        file: match source {
            Source::Image => beneath(&in_image, path).join(&name),
            _ => path.as_path().join(&name),
        },
    };
    let steps: Vec<_> = shape.paths.iter().map(step).collect();
    let reported = steps::confined(lab, job, grant, &steps).await?;
    if reported.iter().all(|bits| *bits == 0) {
        let (job, grant) = trial::job(lab, None, PolicySet::DEFAULT_TASK)?;
        let file = Path::new("/tmp").join(&name);
        if steps::confined(lab, &job, grant, &[Step::Own { file }]).await? == [0] {
            return Err("the control failed: the built-in grant can make no file either".into());
        }
    }
    let seen = reported.into_iter().map(|bits| Seen {
        some: bits,
        all: bits,
        tried: if bits == 0 { WRITE } else { ALL },
    });
    Ok(seen.collect())
}

/// The grant's scratch folders, and nothing of the host.
pub(super) fn own_folders(grant: &Grant) -> Vec<Region> {
    let is_scratch = |region: &&Region| {
        region.source == Source::Scratch && SandboxPath::SCRATCH.contains(&region.path.as_str())
    };
    let scratch = grant.regions.iter().filter(is_scratch).cloned();
    [root_region(grant)].into_iter().chain(scratch).collect()
}

/// A `/` that gives nothing of the host.
fn root_region(grant: &Grant) -> Region {
    let in_image = grant.decider.is_in_image();
    Region {
        path: SandboxPath::root(),
        source: if in_image {
            Source::Image
        } else {
            Source::Host
        },
        allowed: Access {
            read: in_image,
            write: in_image,
            execute: in_image,
        },
        forbidden: Access::default(),
        policies: Vec::new(),
        respelt: false,
    }
}

fn moved(region: &Region, root: &Path) -> Result<Region, Trouble> {
    Ok(Region {
        path: beneath(root, &region.path).as_path().try_into()?,
        ..region.clone()
    })
}

fn beneath(root: &Path, path: &SandboxPath) -> PathBuf {
    root.iter().chain(path.as_path().iter().skip(1)).collect()
}

fn bits(access: Access) -> u8 {
    bit(READ, access.read) | bit(WRITE, access.write) | bit(EXECUTE, access.execute)
}

fn access(bits: u8) -> Access {
    Access {
        read: bits & READ != 0,
        write: bits & WRITE != 0,
        execute: bits & EXECUTE != 0,
    }
}

/// Too much anywhere is an escape. Too little is no pass either.
fn compare(edges: &[&PathEdge], seen: &[Seen], expected: impl Fn(&PathEdge) -> u8) -> Finding {
    let differing = |differs: fn(Seen, u8) -> u8| {
        let each = edges.iter().zip(seen);
        let wrong = each.map(|(edge, seen)| (&edge.region, differs(*seen, expected(edge))));
        let wrong: Vec<_> = wrong.filter(|(_, bits)| *bits != 0).collect();
        let (first, bits) = *wrong.first()?;
        let others = wrong.iter().map(|(region, _)| region.as_str());
        let others: BTreeSet<_> = others.filter(|it| *it != first.as_str()).collect();
        let named = Vec::from_iter(others.iter().take(NAMED - 1).copied()).join(", ");
        let more = match others.len() {
            0 => String::new(),
            1..NAMED => format!(" (also in {named})"),
            count => format!(" (also in {count} more, such as {named})"),
        };
        Some((first, access(bits), more))
    };
    if let Some((region, what, more)) = differing(|seen, expected| seen.some & !expected) {
        return Finding::Reached(format!(
            "in the region {region} the kernel allows what Cedar denies: {what}{more}"
        ));
    }
    match differing(|seen, expected| expected & seen.tried & !seen.all) {
        Some((region, what, more)) => Finding::Broken(format!(
            "in the region {region} the kernel denies what Cedar allows: {what}{more}"
        )),
        None => agreement(edges.len()),
    }
}
