//! Follows each thread's current context, so that every event names it and none depends on an
//! earlier event having found room in the ring.

use agent_common::cookie::shape;
use agent_common::maps::ContextStack;

/// Updates the context stack for a call that succeeded, or whose result will not be seen.
#[inline(always)]
pub fn follow(contexts: &mut ContextStack, shape: u8, context: u64) {
    let [current, second, third, fourth] = *contexts;
    let popped = [second, third, fourth, 0];
    *contexts = match shape {
        shape::SET_CONTEXT if context == 0 => popped,
        shape::SET_CONTEXT => [context, second, third, fourth],
        shape::PUSH_CONTEXT | shape::CREATE_CONTEXT => [context, current, second, third],
        shape::POP_CONTEXT => popped,
        shape::DESTROY_CONTEXT if context == current => popped,
        _ => return,
    };
}
