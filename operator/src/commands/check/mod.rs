//! `evenkeel check`: the operator's verdict on manifest files, as if they were all that a cluster held.

mod advice;
mod report;

use std::collections::BTreeMap;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use evenkeel_compiler::decode::{Manifest, Object, ObjectId, Objects, unknown_fields, with_implied};
use evenkeel_compiler::{Claims, Compiler, Rules};

use self::report::{Finding, Report};
use crate::flags::RuleFlags;
use crate::manifests;
use crate::manifests::sources::{self, Sources};
use crate::output::{self, Format};

const EXAMPLES: &str = "\
Examples:
  evenkeel check -f manifests/ -f platform/policies.yaml
  helm template shop ./chart | evenkeel check --strict -f -
  kubectl get ingresses,services,tenantpolicies,timeoutprofiles -A -o yaml | evenkeel check -f -

It exits with 1 if it finds an error, and otherwise with 0.";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    #[command(flatten)]
    sources: Sources,
    /// Exit with 1 for a warning too.
    #[arg(long)]
    strict: bool,
    /// How to print the findings.
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
    #[command(flatten)]
    rules: RuleFlags,
}

#[derive(Default)]
struct Check {
    /// Each with the name of its file.
    manifests: BTreeMap<ObjectId, (String, Manifest)>,
    documents: usize,
    findings: Vec<Finding>,
    omitted: usize,
}

pub(crate) fn run(arguments: Arguments) -> Result<ExitCode> {
    let (files, mut check) = (arguments.sources.list_some()?, Check::default());
    files.iter().for_each(|path| check.read(path));
    // Most likely the command before it in a pipe has failed.
    ensure!(check.documents > 0 || !check.findings.is_empty(), "the input is empty: there is no object to check");
    check.judge(arguments.rules.rules());

    let report = Report::new(files.len(), check.manifests.len(), check.findings, check.omitted);
    match arguments.output {
        Format::Text => output::print(&report.text(output::wants_colour()))?,
        Format::Json => output::print_json(&report)?,
    }
    let has_failed = report.errors > 0 || arguments.strict && report.warnings > 0;
    Ok(if has_failed { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

impl Check {
    fn read(&mut self, path: &Path) {
        let file = sources::name_of(path);
        let documents = match sources::read(path).and_then(|bytes| manifests::documents(&bytes)) {
            Ok(documents) => documents,
            Err(error) => return self.findings.push(Finding::new(&file, None, advice::unreadable(&error))),
        };
        self.documents += documents.len();
        for document in documents {
            let (mut place, repeated_keys) = (format!("document {}", document.number), document.repeated_keys.clone());
            let advice = match manifests::of_document(document) {
                Ok(manifests) if manifests.iter().all(Manifest::is_incidental) => {
                    self.manifests.extend(manifests.into_iter().map(|it| (it.id.clone(), (file.clone(), it))));
                    Vec::new()
                }
                Ok(manifests) => {
                    if let [only] = &manifests[..] {
                        place = only.id.to_string();
                    }
                    manifests.into_iter().for_each(|manifest| self.add(&file, manifest));
                    repeated_keys.iter().map(|key| advice::repeated_key(key)).collect()
                }
                Err(error) => vec![advice::unreadable(&error)],
            };
            self.findings.extend(advice.into_iter().map(|advice| Finding::new(&file, Some(place.clone()), advice)));
        }
    }

    fn add(&mut self, file: &str, manifest: Manifest) {
        let id = manifest.id.clone();
        if let Some((earlier, _)) =
            self.manifests.insert(id.clone(), (file.to_owned(), manifest)).filter(|(_, it)| !it.is_incidental())
        {
            self.findings.push(Finding::new(&earlier, Some(id.to_string()), advice::replaced(file)));
        }
    }

    fn judge(&mut self, mut rules: Rules) {
        let objects: Objects =
            self.manifests.iter().map(|(id, (_, manifest))| (id.clone(), manifest.decode())).collect();
        // These may be files for `run`, so a loopback address gets a warning of its own.
        rules.allow_loopback = true;
        let mut compiler = Compiler::new(rules, Claims::new());
        with_implied(objects.clone()).into_iter().for_each(|(id, object)| compiler.set(&id, Some(object)));
        compiler.compile();
        self.manifests.retain(|id, (_, manifest)| !manifest.is_incidental() || compiler.is_named(id));

        for (id, (file, manifest)) in &self.manifests {
            let mut verdict = compiler.problems_of(id);
            let unknown = unknown_fields(id.kind, &manifest.value);
            let unknown = advice::on_unknown_fields(id.kind, &unknown, verdict.as_mut().unwrap_or(&mut Vec::new()));
            let mut advice = match (verdict, &objects[id]) {
                (Some(problems), _) => problems.iter().map(advice::problem).collect(),
                (None, Ok(Object::EndpointSlice(slice))) => Vec::from_iter(advice::loopback(slice)),
                (None, object) => Vec::from_iter(object.as_ref().ok().and_then(advice::unserved)),
            };
            self.omitted += advice::shorten(&mut advice);
            advice.splice(..0, unknown);
            self.findings.extend(advice.into_iter().map(|advice| Finding::new(file, Some(id.to_string()), advice)));
        }
    }
}
