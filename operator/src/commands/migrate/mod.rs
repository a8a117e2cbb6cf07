//! `evenkeel migrate`: how each Ingress of ingress-nginx would fare here, and what to install. It changes nothing.

mod controller;
mod inventory;
mod policies;
mod ports;
mod report;
mod text;

use std::process::ExitCode;

use anyhow::Result;
use evenkeel_compiler::decode::{Objects, with_implied};
use evenkeel_compiler::{Claims, Compiler, Rules};

use self::inventory::Inventory;
use self::report::Report;
use crate::commands::access::Access;
use crate::flags::NginxFlags;
use crate::manifests::sources::Sources;
use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  evenkeel migrate
  evenkeel migrate --nginx-class internal -o json
  evenkeel migrate -R -f manifests/ --nginx-config ingress-nginx/ingress-nginx-controller

It looks for ingress-nginx's Deployment or DaemonSet, and takes from it what the flags leave out. It exits with 1 if
any Ingress or port would be refused, and otherwise with 0.";

#[derive(clap::Args)]
#[command(
    after_help = EXAMPLES,
    mut_arg("paths", |paths| paths.required(false).conflicts_with_all(Access::FLAGS)),
    mut_arg("namespace", |namespace| namespace.help("Where ingress-nginx is installed. By default it is looked for everywhere")),
)]
pub(crate) struct Arguments {
    /// How to print the report.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    sources: Sources,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    nginx: NginxFlags,
}

pub(crate) async fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut inventory = if arguments.sources.paths.is_empty() {
        Inventory::of_cluster(&arguments.access, arguments.nginx.rules()).await?
    } else {
        Inventory::of_files(&arguments.sources, arguments.nginx.rules())?
    };
    inventory.allow_listed_ports();
    let mut compiler = compile(&inventory.objects, &inventory.rules);
    let policies = policies::needed(&inventory.objects, &compiler);
    if !policies.is_empty() {
        inventory.objects.extend(policies.iter().filter(|it| it.is_new()).map(policies::Proposal::decoded));
        compiler = compile(&inventory.objects, &inventory.rules);
    }
    let report = Report::new(&inventory, &compiler, &policies)?;
    match arguments.output {
        Format::Text => output::print(&text::of(&report)?)?,
        Format::Json => output::print_json(&report)?,
    }
    Ok(if report.has_refusals() { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

fn compile(objects: &Objects, rules: &Rules) -> Compiler {
    let mut compiler = Compiler::new(rules.clone(), Claims::new());
    let of_ingresses = with_implied(objects.clone()).into_iter().filter(|(id, _)| !id.kind.is_gateway_api());
    of_ingresses.for_each(|(id, object)| compiler.set(&id, Some(object)));
    compiler.compile();
    compiler
}
