//! `stockade token`.

use std::{process::ExitCode, time::Duration};

use stockade_client::wire::{NewToken, Role, Token};

use crate::{
    flags::duration,
    print,
    remote::{Format, with_client},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Print a new API token; it cannot be shown again
    Create {
        /// The caller's name, as policies see it
        name: String,
        /// A role: run, delegate, view, author, admin or monitor
        #[arg(
            long = "role",
            value_name = "ROLE",
            default_value = "run",
            value_delimiter = ','
        )]
        roles: Vec<Role>,
        /// Give it no role, but only what its groups have as a team's authors or viewers
        #[arg(long, conflicts_with = "roles", requires = "groups")]
        no_role: bool,
        /// A group of the caller
        #[arg(long = "group", value_name = "NAME")]
        groups: Vec<String>,
        /// How long it works
        #[arg(long, value_name = "TIME", default_value = "90d", value_parser = duration)]
        expires: Duration,
    },
    /// Show the tokens
    List,
    /// Print the token that commands send now, such as that of `stockade login`
    Print,
    /// Revoke a token, all tokens of a name, or the JWTs that a caller has now
    Revoke {
        /// The token's id, a name, or PROVIDER:NAME
        id: String,
    },
}

pub(crate) fn main(Args { command, format }: Args) -> miette::Result<ExitCode> {
    let list = |tokens: Vec<Token>| {
        format.list(&tokens, ["ID", "NAME", "ROLES", "GROUPS", "EXPIRES"], row)
    };
    with_client(async |client| match command {
        Command::Create {
            name,
            roles,
            no_role,
            groups,
            expires,
        } => {
            let token = NewToken {
                name,
                groups,
                roles: roles.into_iter().filter(|_| !no_role).collect(),
                lifetime_seconds: expires.as_secs(),
            };
            let issued = client.create_token(&token).await?;
            print::message(format_args!(
                "{} expires at {:.0}",
                issued.id, issued.expires
            ));
            format.value(&issued, &issued.token)
        }
        Command::List => list(client.tokens().await?),
        Command::Print => {
            let current = client.current_token().await?;
            format.value(&current, &current.token)
        }
        Command::Revoke { id } => match client.revoke_token(&id).await? {
            // Only the name of a caller with JWTs succeeds without a token.
            tokens if tokens.is_empty() && !format.json => {
                format.done(format!("the JWTs issued to `{id}` until now are revoked"))
            }
            tokens => list(tokens),
        },
    })
}

fn row(
    Token {
        id,
        principal,
        expires,
    }: &Token,
) -> [String; 5] {
    let roles: Vec<_> = principal.roles.iter().map(Role::to_string).collect();
    [
        id.clone(),
        principal.name.clone(),
        roles.join(","),
        principal.groups.join(","),
        format!("{expires:.0}"),
    ]
}
