//! What there is to move, and the rules under which Evenkeel would serve it as ingress-nginx does.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroU16;

use anyhow::{Context, Result, bail};
use evenkeel_compiler::decode::{Decoded, Kind, Object, ObjectId, ObjectName, Objects};
use evenkeel_compiler::{GatewayRules, NginxRules, Rules};
use evenkeel_config::Name;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use kube::api::{ApiResource, DynamicObject};
use kube::{Api, Client};
use serde_json::{Value, json};

use super::controller::{Controller, USUAL_CLASS, USUAL_CONTROLLER};
use crate::commands::access::Access;
use crate::commands::cluster;
use crate::manifests;
use crate::manifests::sources::{self, Sources};

pub(super) struct Inventory {
    pub(super) objects: Objects,
    pub(super) rules: Rules,
    pub(super) controller: Option<Controller>,
    pub(super) notes: Vec<String>,
}

impl Inventory {
    pub(super) fn of_files(sources: &Sources, asked: NginxRules) -> Result<Self> {
        let (mut objects, mut controllers) = (Objects::new(), Vec::new());
        for path in sources.list_some()? {
            let mut read = || {
                let bytes = sources::read(&path)?;
                objects.extend(manifests::parse(&bytes)?);
                manifests::documents(&bytes)?.iter().for_each(|it| find_controllers(&it.value, &mut controllers));
                anyhow::Ok(())
            };
            read().with_context(|| sources::name_of(&path))?;
        }
        Self::new(objects, controllers, asked)
    }

    pub(super) async fn of_cluster(access: &Access, asked: NginxRules) -> Result<Self> {
        let client = access.connect().await?;
        let objects = cluster::list(&client, |kind| !kind.is_gateway_api()).await?;
        let (controllers, failure) = match controllers_in(&client, access.namespace()).await {
            Ok(controllers) => (controllers, None),
            Err(error) if !asked.classes.is_empty() => (Vec::new(), Some(format!("{error:#}"))),
            Err(error) => {
                return Err(error.context("cannot look for ingress-nginx; give --nginx-class and --nginx-config"));
            }
        };
        let mut inventory = Self::new(objects, controllers, asked)?;
        inventory.notes.extend(failure);
        let failures = cluster::fetch_named(&client, &inventory.rules, &mut inventory.objects).await;
        if let Some(first) = failures.first() {
            inventory.notes.push(format!("{} named objects count as missing. The first: {first}", failures.len()));
        }
        Ok(inventory)
    }

    /// What the flags say goes before what is found.
    fn new(objects: Objects, mut controllers: Vec<Controller>, mut nginx: NginxRules) -> Result<Self> {
        let classes: BTreeMap<Name, String> = (objects.iter())
            .filter_map(|(id, object)| match object {
                Ok(Object::IngressClass(class)) => Some((id.name.name.clone(), class.controller.clone())),
                _ => None,
            })
            .collect();
        controllers.retain(|it| nginx.classes.is_empty() || !it.classes(&classes).is_disjoint(&nginx.classes));
        let config_maps: BTreeSet<_> = controllers.iter().map(|it| it.object("configmap")).collect();
        let class_lists: BTreeSet<_> = controllers.iter().map(|it| it.classes(&classes)).collect();
        if config_maps.len() > 1 || class_lists.len() > 1 && nginx.classes.is_empty() {
            let described =
                |it: &Controller| format!("{} (class {})", it.title, Vec::from_iter(it.classes(&classes)).join(", "));
            // To join them could put a private class on a public address.
            bail!(
                "ingress-nginx runs more than once: {}. Each needs an installation of its own; pick one with --nginx-class",
                controllers.iter().map(described).collect::<Vec<_>>().join(", "),
            );
        }
        let controller = controllers.into_iter().next();
        if nginx.classes.is_empty() {
            let usual =
                || classes.iter().filter(|(_, it)| *it == USUAL_CONTROLLER).map(|(name, _)| name.clone()).collect();
            nginx.classes = controller.as_ref().map_or_else(usual, |controller| controller.classes(&classes));
        }
        if nginx.classes.is_empty() {
            nginx.classes.insert(USUAL_CLASS.into());
        }
        let of_controller = |flag| controller.as_ref().and_then(|controller| controller.object(flag));
        let is_on = |flag| controller.as_ref().is_some_and(|controller| controller.is_on(flag));
        nginx.config_map = nginx.config_map.or_else(|| of_controller("configmap"));
        nginx.default_backend = nginx.default_backend.or_else(|| of_controller("default-backend-service"));
        nginx.tcp_services = nginx.tcp_services.or_else(|| of_controller("tcp-services-configmap"));
        nginx.udp_services = nginx.udp_services.or_else(|| of_controller("udp-services-configmap"));
        nginx.ssl_passthrough |= is_on("enable-ssl-passthrough");
        // The IngressClass that makes it the default goes with ingress-nginx, and its Ingresses must not change then.
        let is_default = |name| matches!(objects.get(&Kind::IngressClass.cluster_id(name)), Some(Ok(Object::IngressClass(it))) if it.is_default);
        nginx.without_class |= is_on("watch-ingress-without-class") || nginx.classes.iter().any(is_default);

        let mut notes = controller.as_ref().map(Controller::notes).unwrap_or_default();
        if nginx.config_map.is_none() {
            notes.push(
                "No ConfigMap is named, so ingress-nginx's defaults are assumed; --nginx-config names one".to_owned(),
            );
        }
        let rules = Rules {
            default_certificate: of_controller("default-ssl-certificate"),
            allow_external_names: !is_on("disable-svc-external-name"),
            nginx,
            ..Rules::default()
        };
        Ok(Self { objects, rules, controller, notes })
    }

    /// Lets the ports of tcp-services and udp-services open, as the values that are printed do.
    pub(super) fn allow_listed_ports(&mut self) {
        let ports_in =
            |map: &Option<ObjectName>| match map.clone().and_then(|name| self.objects.get(&Kind::ConfigMap.id(name))) {
                Some(Ok(Object::ConfigMap(data))) => {
                    BTreeSet::from_iter(data.keys().filter_map(|key| key.parse::<NonZeroU16>().ok()))
                }
                _ => BTreeSet::new(),
            };
        let [mut ports, udp_ports]: [Vec<_>; 2] = [&self.rules.nginx.tcp_services, &self.rules.nginx.udp_services]
            .map(|map| ports_in(map).into_iter().map(NonZeroU16::get).collect());
        ports.retain(|port| ![80, 443].contains(port));
        self.rules.gateways = GatewayRules { ports, udp_ports, ..GatewayRules::default() };
    }

    pub(super) fn ingresses(&self) -> impl Iterator<Item = (&ObjectId, &Decoded)> {
        self.objects.iter().filter(|(id, _)| id.kind == Kind::Ingress)
    }
}

fn find_controllers(document: &Value, found: &mut Vec<Controller>) {
    match (document["kind"].as_str(), document["items"].as_array()) {
        (Some(kind @ ("Deployment" | "DaemonSet")), _) => found.extend(Controller::of(kind, document)),
        (_, Some(items)) => items.iter().for_each(|item| find_controllers(item, found)),
        _ => {}
    }
}

async fn controllers_in(client: &Client, namespace: Option<&str>) -> Result<Vec<Controller>> {
    let mut found = Vec::new();
    for resource in [ApiResource::erase::<Deployment>(&()), ApiResource::erase::<DaemonSet>(&())] {
        let api: Api<DynamicObject> = match namespace {
            Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
            None => Api::all_with(client.clone(), &resource),
        };
        let listed = cluster::for_each(&api, |item| found.extend(Controller::of(&resource.kind, &json!(item)))).await;
        listed.with_context(|| format!("cannot list {}", resource.plural))?;
    }
    Ok(found)
}
