use std::rc::Rc;

/// Counts how many of something a tenant has on one worker.
#[derive(Default)]
pub(crate) struct Permits(Rc<()>);

/// Counts until it is dropped.
pub(crate) struct Permit {
    _count: Rc<()>,
}

impl Permits {
    pub(crate) fn permit(&self, most: usize) -> Option<Permit> {
        (Rc::strong_count(&self.0) <= most).then(|| Permit { _count: self.0.clone() })
    }
}
