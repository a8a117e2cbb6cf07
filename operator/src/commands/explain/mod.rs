//! `evenkeel explain`: compiles a cluster's objects or files, and asks the proxy's router about one request.

mod explanation;
mod namespace_view;
mod request;
mod text;
mod world;

use anyhow::Result;
use clap::{Arg, Args};

use self::explanation::Explanation;
use self::request::Question;
use self::world::World;
use crate::commands::access::Access;
use crate::flags::RuleFlags;
use crate::manifests::sources::Sources;
use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  evenkeel explain https://shop.test/cart
  evenkeel explain -X POST -H 'x-canary: on' shop.test/api -o json
  evenkeel explain app.test -f examples/local.yaml

It sends no request to the URL. The rules for all tenants go with -f: a cluster's come from its operator.
With rights in only one namespace, name that with -n. It then says what it cannot see.";

#[derive(Args)]
#[command(
    after_help = EXAMPLES,
    mut_arg("paths", |paths| paths.required(false).conflicts_with_all(Access::FLAGS)),
    mut_args(only_with_files),
)]
pub(crate) struct Arguments {
    #[command(flatten)]
    question: Question,
    /// How to print the answer.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    rules: RuleFlags,
}

fn only_with_files(flag: Arg) -> Arg {
    let rules = RuleFlags::augment_args(clap::Command::default());
    let is_rule = rules.get_arguments().any(|rule| rule.get_id() == flag.get_id());
    if is_rule { flag.requires("paths").conflicts_with_all(Access::FLAGS) } else { flag }
}

pub(crate) async fn run(arguments: Arguments) -> Result<()> {
    let explanation = if arguments.sources.paths.is_empty() {
        let client = arguments.access.connect().await?;
        match World::of_cluster(&client, &arguments.access).await {
            Ok(world) => Explanation::new(&world, &arguments.question)?,
            Err(error) => namespace_view::explain(&client, &arguments.access, &arguments.question, error).await?,
        }
    } else {
        Explanation::new(&World::of_files(&arguments.sources, arguments.rules.rules())?, &arguments.question)?
    };
    match arguments.output {
        Format::Text => output::print(&text::of(&explanation)),
        Format::Json => output::print_json(&explanation),
    }
}
