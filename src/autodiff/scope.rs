//! Gradient scopes, and what a value can be differentiated by.
//!
//! There are two ways to ask for a gradient. `backward()` differentiates by the leaves that `traced()` made. Every
//! function that takes a closure (`grad`, `jvp`, a model's `value_and_grad`) opens a [`GradScope`], and differentiates by
//! that scope's variables. Each node notes which of these it depends on, so a pass visits only the nodes that it needs,
//! and asking what a value depends on takes no search.
use super::graph::history::WeakHistory;
use super::graph::leaf::Alias;
use super::graph::node::Node;
use super::{Edge, Link, PassOptions, Value, next_id};
use crate::sync::lock;
use smallvec::SmallVec;
use std::num::NonZeroU64;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

/// The duration of one derivative's closure. While it is open, whatever is computed from its variables is recorded, on
/// any thread and whatever the tape's type.
pub(crate) struct GradScope {
    state: Arc<ScopeState>,
    /// The set that holds only this scope. Its nodes share this one allocation.
    alone: Scopes,
}

struct ScopeState {
    /// Above the id of every node that was made before the scope.
    id: u64,
    thread: ThreadId,
    is_open: AtomicBool,
    /// The handles of the values that depend on this scope and on no leaf. Each is emptied when its last scope closes.
    histories: Mutex<Vec<WeakHistory>>,
}

impl ScopeState {
    fn is_open(&self) -> bool {
        self.is_open.load(SeqCst)
    }

    fn histories(&self) -> MutexGuard<'_, Vec<WeakHistory>> {
        lock(&self.histories)
    }
}

impl GradScope {
    pub(crate) fn open() -> Self {
        let (id, thread) = (next_id(), thread::current().id());
        let state = Arc::new(ScopeState { id, thread, is_open: true.into(), histories: Mutex::default() });
        Self { alone: Scopes::of([state.clone()]), state }
    }

    pub(crate) fn id(&self) -> u64 {
        self.state.id
    }

    /// Makes `x` a variable of this scope: the scope's passes stop there, and other passes go on into the history of
    /// `x`. With `as_leaf` it is also a leaf for a `backward()` inside the closure, unless `x` already depends on
    /// leaves.
    pub(crate) fn variable(&self, x: &Value, as_leaf: bool) -> Value {
        let edges = x.is_traced().then(|| Edge::to(x, false)).into_iter().collect();
        let mut node = Node::new(next_id(), "variable", x.spec(), false, edges, Box::new(Alias("variable")));
        node.variable_of = NonZeroU64::new(self.id());
        node.dependence.add(&self.dependence());
        if as_leaf && !node.dependence.has_leaves() {
            (node.is_leaf, node.dependence.oldest_leaf) = (true, NonZeroU64::new(node.id));
        }
        x.with_link(Link::new(node))
    }

    /// The dependence of a value that only this scope differentiates.
    pub(crate) fn dependence(&self) -> Dependence {
        Dependence { oldest_leaf: None, scopes: self.alone.clone() }
    }

    /// The options for a backward pass that stops at this scope's variables.
    pub(crate) fn pass(&self, create_graph: bool) -> PassOptions {
        PassOptions { create_graph, variables_of: NonZeroU64::new(self.id()), stop_below: 0 }
    }

    /// What `values` depend on, besides this scope and the leaves that were made inside it.
    pub(crate) fn outside<'v>(&self, values: impl IntoIterator<Item = &'v Value>) -> Dependence {
        let all = Dependence::of(values);
        let scopes = Scopes::of(all.scopes.open().filter(|scope| scope.id != self.id()).cloned());
        Dependence { scopes, ..all.without_leaves_from(self.id()) }
    }
}

impl Drop for GradScope {
    fn drop(&mut self) {
        // `SeqCst` ensures that, of two scopes that close at once, at least one sees that the other has closed.
        self.state.is_open.store(false, SeqCst);
        let histories = std::mem::take(&mut *self.state.histories());
        histories.iter().for_each(WeakHistory::free_if_unreachable);
    }
}

/// A set of scopes. Those that have closed do not count.
#[derive(Clone, Default)]
struct Scopes(Option<Arc<SmallVec<[Arc<ScopeState>; 2]>>>);

impl Scopes {
    fn of(scopes: impl IntoIterator<Item = Arc<ScopeState>>) -> Self {
        let scopes = SmallVec::from_iter(scopes);
        Self((!scopes.is_empty()).then(|| Arc::new(scopes)))
    }

    fn open(&self) -> impl Iterator<Item = &Arc<ScopeState>> {
        self.0.iter().flat_map(|scopes| scopes.iter()).filter(|scope| scope.is_open())
    }

    fn contains(&self, id: u64) -> bool {
        self.0.as_ref().is_some_and(|scopes| scopes.iter().any(|scope| scope.id == id))
    }

    #[inline(never)]
    fn add(&mut self, more: &Self) {
        let lacking = |from: &Self, scope: &Arc<ScopeState>| !from.contains(scope.id);
        if !more.open().any(|scope| lacking(self, scope)) {
            return;
        }
        *self = if self.open().any(|scope| lacking(more, scope)) {
            Self::of(self.open().chain(more.open().filter(|scope| lacking(self, scope))).cloned())
        } else {
            more.clone()
        };
    }
}

/// The leaves and scopes that a value depends on: a finer `requires_grad`. The default, for a constant, is empty.
#[derive(Clone, Default)]
pub(crate) struct Dependence {
    /// The id of the oldest leaf that `backward()` reaches from it.
    oldest_leaf: Option<NonZeroU64>,
    scopes: Scopes,
}

impl Dependence {
    /// The union of the dependences of `values`.
    pub(crate) fn of<'v>(values: impl IntoIterator<Item = &'v Value>) -> Self {
        let mut all = Self::default();
        values.into_iter().filter_map(|value| value.history.dependence()).for_each(|each| all.add(each));
        all
    }

    /// The same scopes, with `id` as the only leaf.
    #[inline]
    pub(crate) fn with_only_leaf(self, id: u64) -> Self {
        Self { oldest_leaf: NonZeroU64::new(id), ..self }
    }

    #[inline(always)]
    pub(crate) fn add(&mut self, more: &Self) {
        self.oldest_leaf = match (self.oldest_leaf, more.oldest_leaf) {
            (Some(own), Some(other)) => Some(own.min(other)),
            (own, other) => own.or(other),
        };
        if more.scopes.0.is_some() {
            self.scopes.add(&more.scopes);
        }
    }

    /// Whether [adding](Self::add) `other` would change nothing.
    pub(crate) fn includes(&self, other: &Self) -> bool {
        other.oldest_leaf.is_none_or(|other| self.oldest_leaf.is_some_and(|own| own <= other))
            && other.scopes.open().all(|scope| self.scopes.contains(scope.id))
    }

    /// Whether any pass can still ask for a gradient through the value.
    #[inline]
    pub(crate) fn is_live(&self) -> bool {
        self.has_leaves() || self.has_scopes()
    }

    #[inline]
    pub(crate) fn has_leaves(&self) -> bool {
        self.oldest_leaf.is_some()
    }

    #[inline]
    pub(crate) fn has_scopes(&self) -> bool {
        self.scopes.open().next().is_some()
    }

    /// Whether the calling code runs inside the closure of one of the scopes.
    pub(crate) fn has_scope_of_this_thread(&self) -> bool {
        self.scopes.open().any(|scope| scope.thread == thread::current().id())
    }

    #[inline]
    pub(super) fn has_scope(&self, id: u64) -> bool {
        self.scopes.contains(id)
    }

    pub(crate) fn without_leaves(self) -> Self {
        Self { oldest_leaf: None, ..self }
    }

    /// Leaves out the leaves that were made at `start` or later.
    pub(crate) fn without_leaves_from(self, start: u64) -> Self {
        Self { oldest_leaf: self.oldest_leaf.filter(|oldest| oldest.get() < start), ..self }
    }

    /// Registers `history` with each open scope, to be freed when the last closes. Returns false if all have closed
    /// already.
    pub(super) fn free_on_close(&self, history: &WeakHistory) -> bool {
        for scope in self.scopes.open() {
            let mut histories = scope.histories();
            // Drop dead entries before the list grows, so that it stays within a few times the number of live tensors.
            if histories.len() == histories.capacity() {
                histories.retain(WeakHistory::is_held);
                let live = histories.len();
                histories.reserve(live.max(32));
            }
            if scope.is_open() {
                histories.push(history.clone());
            }
        }
        self.has_scopes()
    }
}
