//! `stockade image`: the images that this user's local runs have pulled.

use std::path::PathBuf;
use std::process::ExitCode;

use miette::miette;
use serde::Serialize;
use stockade_client::Error;
use stockade_image::{Files, Held, Store};
use stockade_local::{Host, guard_failed};
use stockade_policy::{ByteSize, ImageDigest, ImageName, ImageRef, Permit};
use stockade_protocol::run::RunRequest;
use stockade_protocol::transfer::split_tag;
use stockade_protocol::{Code, Problem};

use crate::flags::PermitFlags;
use crate::remote::{Format, block_on, chosen_fleet, explain};
use crate::{print, pulls};

/// Fewer digits could be the name of an image.
const SHORTEST_DIGEST: usize = 12;

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Fetch an image ahead of its runs, or bring a tag up to date; prints its digest
    Pull(Box<Pull>),
    /// List the images in the store; on a fleet, those that tasks name or nodes hold
    List {
        #[command(flatten)]
        format: Format,
    },
    /// Remove images, and the layers that only they use
    Remove {
        /// A reference, or at least the first 12 digits of a digest
        #[arg(required = true, value_name = "IMAGE")]
        images: Vec<String>,
        #[command(flatten)]
        format: Format,
    },
}

#[derive(clap::Args)]
pub(crate) struct Pull {
    /// A registry's reference, oci:DIR or docker-archive:FILE
    #[arg(value_name = "REF")]
    reference: String,
    /// The policy folder; without it, the built-in policy applies
    #[arg(long, value_name = "DIR")]
    policies: Option<PathBuf>,
    /// The task whose rights count
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    permits: PermitFlags,
}

#[derive(Serialize)]
struct Listed {
    name: ImageName,
    tags: Vec<String>,
    digest: ImageDigest,
    bytes: u64,
    used: jiff::Timestamp,
}

pub(crate) fn main(command: Command) -> miette::Result<ExitCode> {
    if let Some(client) = chosen_fleet(None, None)? {
        if let Command::List { format } = command {
            return block_on(super::inventory::images(&client, format))?;
        }
        return Err(miette!(
            help = "Unset STOCKADE_SERVER. A fleet's nodes fetch and remove images by themselves.",
            "`stockade image` pulls and removes only in this host's store"
        ));
    }
    let store = Store::of_user().ok_or_else(|| {
        miette!(
            help = "Set HOME or STOCKADE_IMAGE_STORE.",
            "this user has no place for images"
        )
    })?;
    match command {
        Command::Pull(args) => pull(&args),
        Command::List { format } => list(&store.list()?, format),
        Command::Remove { images, format } => remove(&store, &images, format),
    }
}

/// No thread may exist yet.
fn pull(args: &Pull) -> miette::Result<ExitCode> {
    let image: ImageRef = args.reference.parse().map_err(Problem::from)?;
    let request = RunRequest {
        task: args.task.clone(),
        image: Some(image.clone()),
        ..RunRequest::default()
    };
    let mut flags = args.permits.local(args.policies.clone(), Vec::new());
    flags.permits.push(Permit::Image(image.name()));
    let host = Host::start(flags).map_err(guard_failed)?;
    let host = host.showing_pulls(pulls::bars());
    let pulled: Result<_, Error> = block_on(host.pull_image(request))?;
    let (name, digest) = pulled.map_err(explain)?;
    let value = serde_json::json!({ "name": name, "digest": digest });
    args.format.value(&value, digest.as_str())
}

fn list(images: &[Held], format: Format) -> miette::Result<ExitCode> {
    let listed = images.iter().map(|image| Listed {
        name: image.name.clone(),
        tags: image.tags.clone(),
        digest: image.digest.clone(),
        bytes: image.bytes,
        used: image.used.try_into().unwrap_or_default(),
    });
    let headings = ["NAME", "TAGS", "DIGEST", "SIZE", "USED"];
    format.list(&listed.collect::<Vec<_>>(), headings, |image| {
        [
            image.name.to_string(),
            image.tags.join(","),
            pulls::short(&image.digest).to_owned(),
            ByteSize(image.bytes.next_multiple_of(1 << 20)).to_string(),
            format!("{:.0}", image.used),
        ]
    })
}

/// Every name is looked up before anything is removed.
fn remove(store: &Store, names: &[String], format: Format) -> miette::Result<ExitCode> {
    let held = store.list()?;
    let mut doomed = Vec::new();
    for name in names {
        let found = named(&held, name)?;
        if found.is_empty() {
            let absent = Code::NotFound.problem(format_args!("the store has no image {name:?}"));
            return Err(absent.hint("See `stockade image list`.").into());
        }
        doomed.extend(found);
    }
    for image in &doomed {
        store.remove(&image.name, &image.digest)?;
    }
    let removed: Vec<_> = doomed.into_iter().cloned().collect();
    if !format.json {
        print::message("removed from the store:");
    }
    list(&removed, format)
}

fn named<'a>(held: &'a [Held], text: &str) -> Result<Vec<&'a Held>, Problem> {
    let those = |fits: &dyn Fn(&Held) -> bool| held.iter().filter(|image| fits(image)).collect();
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    if digits.len() >= SHORTEST_DIGEST && digits.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Ok(those(&|image| image.digest.hex().starts_with(digits)));
    }
    Ok(match text.parse()? {
        ImageRef::Registry { name, tag, digest } => those(&|image| {
            image.name == name
                && match &digest {
                    Some(digest) => image.digest == *digest,
                    None => tag.as_ref().is_some_and(|tag| image.tags.contains(tag)),
                }
        }),
        ImageRef::Layout(file) | ImageRef::Archive(file) => {
            let (path, tag) = split_tag(&file);
            let files = Files::local(&path, tag.as_deref())?;
            those(&|image| image.name == ImageName::upload() && image.digest == *files.digest())
        }
    })
}
