//! Why an object from a file is passed over. In a cluster it would be another controller's; here it is likely a slip.

use evenkeel_compiler::decode::{Binding, Object};

pub(crate) struct Unserved {
    pub(crate) field: &'static str,
    pub(crate) why: String,
    pub(crate) fix: &'static str,
}

impl Unserved {
    /// For an object on which the compiler has no verdict. `None` for a kind that needs none.
    pub(crate) fn of(object: &Object) -> Option<Self> {
        let foreign = |class| format!("the class {class:?} is not Evenkeel's");
        let (field, why, fix) = match object {
            Object::Route(route) if let Binding::Class(class) = &route.binding => (
                "spec.ingressClassName",
                class.as_ref().map_or("it names no class".to_owned(), foreign),
                "give it `ingressClassName: evenkeel`, or add your IngressClass to the files; --nginx-class adopts one of ingress-nginx's",
            ),
            Object::Gateway(gateway) => (
                "spec.gatewayClassName",
                foreign(&gateway.class),
                "give it `gatewayClassName: evenkeel`, or add your GatewayClass to the files",
            ),
            Object::Route(_) => (
                "spec.parentRefs",
                "none of its parents is a Gateway of Evenkeel's".to_owned(),
                "correct the name, or add the Gateway to the files",
            ),
            Object::ListenerSet(_) => (
                "spec.parentRef.name",
                "its parent is no Gateway of Evenkeel's".to_owned(),
                "correct the name, or add the Gateway to the files",
            ),
            Object::BackendTlsPolicy(_) => (
                "spec.targetRefs",
                "no route of Evenkeel's Gateways leads to its Services".to_owned(),
                "correct the names, or add the route to the files; it does not apply to Ingresses",
            ),
            Object::RoutePolicy(_) => (
                "spec.targetRefs",
                "Evenkeel serves none of its targets".to_owned(),
                "give them a class or a Gateway of Evenkeel's",
            ),
            _ => return None,
        };
        Some(Self { field, why, fix })
    }
}
