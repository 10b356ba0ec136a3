//! The Prometheus rules that name the rank for which a job on several hosts waits.

#[cfg(target_arch = "x86_64")]
mod live;
mod made_up;
mod rules;
