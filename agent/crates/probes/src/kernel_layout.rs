//! Finds the kernel struct fields that the probes read. Rust probes get no CO-RE relocations, so
//! the offsets are looked up here and passed in.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;

use agent_common::maps::{CgroupLayout, ExitStatusLayout, KernelLayout};
use anyhow::{Context as _, Result};
use libbpf_rs::btf::types::{Composite, MemberAttr, Struct};
use libbpf_rs::btf::{Btf, HasSize as _};

/// This error marks a kernel that has no BTF type information.
#[derive(Debug)]
pub struct NoBtf;

impl std::fmt::Display for NoBtf {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("cannot read the kernel's BTF in /sys/kernel/btf/vmlinux")
    }
}

pub fn read() -> Result<KernelLayout> {
    libbpf_rs::set_print(Some((libbpf_rs::PrintLevel::Warn, |_, line| {
        log::debug!("{}", line.trim_end())
    })));
    let btf = Btf::from_vmlinux().context(NoBtf)?;
    // The kernel has over 100,000 types, so each search goes on from where the last one stopped.
    let search = RefCell::new((btf.type_by_kind::<Struct>(), HashMap::<_, Struct>::new()));
    let structure = |name: &str| {
        let (unvisited, visited) = &mut *search.borrow_mut();
        while !visited.contains_key(OsStr::new(name)) {
            let next =
                unvisited.next().with_context(|| format!("the kernel has no struct {name}"))?;
            visited.entry(next.name().unwrap_or_default()).or_insert(next);
        }
        anyhow::Ok(visited[OsStr::new(name)])
    };
    let offset = |name: &str, field: &str| {
        field_offset(&btf, &structure(name)?.into(), field)
            .with_context(|| format!("the kernel's struct {name} has no field {field}"))
    };
    let cgroups = || {
        anyhow::Ok(CgroupLayout {
            task_set: offset("task_struct", "cgroups")?,
            set_links: offset("css_set", "cgrp_links")?,
            link_entry: offset("cgrp_cset_link", "cgrp_link")?,
            link_cgroup: offset("cgrp_cset_link", "cgrp")?,
            cgroup_node: offset("cgroup", "kn")?,
            node_name: offset("kernfs_node", "name")?,
            // Linux 6.15 renamed the field when it put it under RCU.
            node_parent: offset("kernfs_node", "__parent")
                .or_else(|_| offset("kernfs_node", "parent"))?,
        })
    };
    let exit_status = || {
        anyhow::Ok(ExitStatusLayout {
            task_code: offset("task_struct", "exit_code")?,
            signal_flags: offset("signal_struct", "flags")?,
            signal_group_code: offset("signal_struct", "group_exit_code")?,
        })
    };
    Ok(KernelLayout {
        cgroups: optional(cgroups()),
        exit_status: optional(exit_status()),
        signal_pids: optional(offset("signal_struct", "pids")),
        task_group_leader: offset("task_struct", "group_leader")?,
        task_start_boottime: offset("task_struct", "start_boottime")?,
        task_comm: offset("task_struct", "comm")?,
        task_signal: offset("task_struct", "signal")?,
        task_thread_pid: offset("task_struct", "thread_pid")?,
        task_real_parent: offset("task_struct", "real_parent")?,
        task_files: offset("task_struct", "files")?,
        files_table: offset("files_struct", "fdt")?,
        table_size: offset("fdtable", "max_fds")?,
        table_entries: offset("fdtable", "fd")?,
        file_inode: offset("file", "f_inode")?,
        inode_mode: offset("inode", "i_mode")?,
        inode_device: offset("inode", "i_rdev")?,
        signal_live: offset("signal_struct", "live")?,
        pid_level: offset("pid", "level")?,
        pid_numbers: offset("pid", "numbers")?,
        upid_size: structure("upid")?.size() as u32,
        upid_nr: offset("upid", "nr")?,
        upid_ns: offset("upid", "ns")?,
        pid_namespace_inum: offset("pid_namespace", "ns")? + offset("ns_common", "inum")?,
    })
}

/// The probes go without the figures whose offsets are 0.
fn optional<T: Default>(offsets: Result<T>) -> T {
    offsets.inspect_err(|error| log::debug!("{error}")).unwrap_or_default()
}

/// Looks inside anonymous members too: layout randomisation wraps most of a struct in one.
fn field_offset(btf: &Btf, outer: &Composite, field: &str) -> Option<u32> {
    outer.iter().find_map(|member| {
        let (MemberAttr::Normal { offset: bits } | MemberAttr::BitField { offset: bits, .. }) =
            member.attr;
        let inside = match member.name.filter(|name| !name.is_empty()) {
            Some(name) => (name == field).then_some(0)?,
            None => field_offset(btf, &btf.type_by_id(member.ty)?, field)?,
        };
        Some(bits / 8 + inside)
    })
}
