//! The Prometheus rules that name the rank for which a job on several hosts waits.

mod made_up;
mod rules;
