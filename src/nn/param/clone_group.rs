//! What a parameter has in common with its clones: an id, and the derivatives that are being taken by it.
use crate::autodiff::{DelayedError, Dependence, History, Value, next_id};
use crate::sync::lock;
use crate::tensor::ParamKey;
use smallvec::SmallVec;
use std::sync::{Arc, Mutex};

/// A parameter or a buffer, and all its clones. `fork` starts a new one.
pub(crate) struct CloneGroup {
    pub(crate) id: u64,
    derivatives: Mutex<SmallVec<[OpenDerivative; 1]>>,
}

/// A running `model.grad`, or similar call, that differentiates by one member of the group.
pub(crate) struct OpenDerivative {
    pub(crate) op: &'static str,
    /// The id of its scope, and the dependence of a value that only that scope differentiates.
    pub(crate) scope: (u64, Dependence),
    /// The member, as it was when the closure began.
    pub(crate) key: ParamKey,
    pub(crate) name: String,
    /// The history of the scope's variable for the member.
    pub(crate) variable: History,
}

impl CloneGroup {
    pub(crate) fn new() -> Arc<Self> {
        Self::with_id(next_id())
    }

    /// A group with the id of a real parameter and no open derivatives, for a placeholder.
    pub(crate) fn with_id(id: u64) -> Arc<Self> {
        Arc::new(Self { id, derivatives: Mutex::default() })
    }

    pub(crate) fn register(&self, derivative: OpenDerivative) {
        lock(&self.derivatives).push(derivative);
    }

    pub(crate) fn unregister(&self, scope: u64) {
        lock(&self.derivatives).retain(|derivative| derivative.scope.0 != scope);
    }

    pub(crate) fn is_differentiated(&self) -> bool {
        !lock(&self.derivatives).is_empty()
    }

    /// Links `value`, which was read from the member `key`, to each open derivative. If that derivative is by another
    /// member or by older values, the link is an error.
    pub(super) fn attach_to_derivatives(&self, value: Value, key: ParamKey) -> Value {
        // A clone that was given computed values is differentiated through those.
        let is_computed = value.is_traced();
        lock(&self.derivatives).iter().fold(value, |value, derivative| {
            let OpenDerivative { op, name, scope: (_, dependence), .. } = derivative;
            let reason = match (key.cell_id == derivative.key.cell_id, key.version == derivative.key.version) {
                (true, true) => return value.also_depending_on(&derivative.variable),
                (false, _) if is_computed => return value,
                (true, false) => format!("the parameter {name:?} was changed while it was being differentiated"),
                (false, _) => format!(
                    "the loss uses a clone of the parameter {name:?}; write `share()` in place of `clone()` to use the \
                     same parameter twice, as in a `checkpoint`, or `fork()` for a copy that is not trained, such as \
                     a teacher"
                ),
            };
            value.with_delayed_error(dependence.clone(), DelayedError::Misuse { op, reason: reason.into() })
        })
    }
}
