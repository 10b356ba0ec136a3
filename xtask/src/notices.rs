//! The licences, notices and source code that go with the agent in every package and in the image.

use std::fmt::Write as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::architecture::Architecture;
use crate::dependencies::{self, ShippedCrate};
use crate::{c_toolchain, tools};

pub const FOLDER: &str = "usr/share/doc/warpwatch";
pub const FILE: &str = "THIRD-PARTY-NOTICES.txt";
const WEB_LIBRARIES: &str = "agent/web/vendor";
/// The start of the names of files that have a licence or a notice.
const LICENCE_FILES: [&str; 5] = ["copying", "copyright", "licence", "license", "notice"];
/// The introduction in deploy/packages/notices.txt promises these texts.
const PROMISED: [&str; 4] =
    ["elfutils/COPYING", "elfutils/COPYING-LGPLV3", "libbpf/LICENSE.BSD-2-Clause", "zlib/LICENSE"];

/// Fills [`FOLDER`] under `root`.
pub fn add(sh: &Shell, architecture: Architecture, root: &Path) -> Result<()> {
    let folder = sh.create_dir(root.join(FOLDER))?;
    for file in ["LICENSE-APACHE", "LICENSE-MIT", "deploy/packages/copyright"] {
        sh.copy_file(file, &folder)?;
    }
    sh.write_file(folder.join(FILE), text(sh, &dependencies::shipped(sh, architecture)?)?)?;
    let rust = tools::rust_folder(sh)?.join("share/doc/rust/COPYRIGHT-library.html");
    sh.copy_file(rust, folder.join("rust-standard-library.html"))
        .context("this Rust lacks its library's notices: install Rust with rustup")?;
    add_source(sh, &sh.create_dir(folder.join("source"))?)
}

/// The live page's libraries. Like a crate, each has a folder with its licence in it.
fn web_libraries(sh: &Shell) -> Result<Vec<ShippedCrate>> {
    let list: Value =
        serde_json::from_str(&sh.read_file(format!("{WEB_LIBRARIES}/versions.json"))?)?;
    let mut folders = sh.read_dir(WEB_LIBRARIES)?;
    folders.retain(|path| path.is_dir());
    let library = |folder: PathBuf| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy().into_owned();
        let field = |key: &str| {
            let text = list[&name][key].as_str().map(str::to_owned);
            text.with_context(|| format!("{WEB_LIBRARIES}/versions.json has no {key} for {name}"))
        };
        let (version, licence) = (field("version")?, field("license")?);
        Ok(ShippedCrate { name, version, licence, authors: Vec::new(), folder })
    };
    folders.into_iter().map(library).collect()
}

/// Lists the crates and the live page's libraries, and then each different licence text once.
fn text(sh: &Shell, crates: &[ShippedCrate]) -> Result<String> {
    let (mut page, mut texts) = (sh.read_file("deploy/packages/notices.txt")?, Vec::new());
    for one in crates.iter().chain(&web_libraries(sh)?) {
        writeln!(page, "{} {}: {}", one.name, one.version, one.licence)?;
        let licences = licences(sh, one)?;
        if one.name == "libbpf-sys" {
            for promised in PROMISED {
                ensure!(licences.iter().any(|(name, _)| name == promised), "{promised} is missing");
            }
        }
        for (name, text) in licences {
            let index = texts.iter().position(|known| *known == text).unwrap_or(texts.len());
            if index == texts.len() {
                texts.push(text);
            }
            writeln!(page, "    {name} [{}]", index + 1)?;
        }
    }
    for (index, text) in texts.iter().enumerate() {
        writeln!(page, "\n\n[{}]\n{}\n\n{}", index + 1, "-".repeat(80), text.trim_end())?;
    }
    Ok(page)
}

/// The name and text of each licence in a crate, including those of C code that it bundles.
fn licences(sh: &Shell, one: &ShippedCrate) -> Result<Vec<(String, String)>> {
    let (folder, format) = (&one.folder, "%P\n");
    let files = cmd!(sh, "find {folder} -type f -printf {format}").read()?;
    let mut names: Vec<_> = files.lines().filter(|name| is_licence(name)).collect();
    names.sort_unstable();
    let read = |name: &str| -> Result<_> {
        let bytes = sh.read_binary_file(folder.join(name))?;
        Ok((name.to_owned(), String::from_utf8_lossy(&bytes).into_owned()))
    };
    if !names.is_empty() {
        return names.into_iter().map(read).collect();
    }
    // Some crates are published without their licence's file, so its standard text stands in.
    let authors = match one.authors.as_slice() {
        [] => format!("the authors of {}", one.name),
        authors => authors.join(", "),
    };
    let text = match one.licence.as_str() {
        "Apache-2.0" | "Apache-2.0 OR MIT" | "MIT OR Apache-2.0" => {
            sh.read_file("LICENSE-APACHE")?
        }
        "MIT" => {
            let own = sh.read_file("LICENSE-MIT")?;
            let start = own.find("Permission is hereby").context("LICENSE-MIT has changed")?;
            format!("Copyright (c) {authors}\n\n{}", &own[start..])
        }
        other => {
            bail!("{} has no licence file, and there is no standard text for {other:?}", one.name)
        }
    };
    Ok(vec![(format!("by {authors}"), text)])
}

fn is_licence(path: &str) -> bool {
    let path = path.to_lowercase();
    let is_named_so = |part: &str| LICENCE_FILES.iter().any(|start| part.starts_with(start));
    path.split('/').any(is_named_so) && !path.ends_with(".rs")
}

/// The LGPL asks for libelf's source, and for what it takes to link the agent with another libelf.
fn add_source(sh: &Shell, folder: &Path) -> Result<()> {
    let tar = |name: &str| {
        cmd!(
            sh,
            "tar --create --gzip --owner=0 --group=0 --sort=name --file {folder}/{name}.tar.gz"
        )
        .arg(format!("--transform=s,^,{name}/,S"))
        .quiet()
    };
    let (scratch, elfutils) =
        (sh.create_temp_dir()?, dependencies::libbpf_sys_folder(sh)?.join("elfutils"));
    sh.write_file(scratch.path().join("config.h"), c_toolchain::LIBELF_CONFIG)?;
    tar("libelf")
        .args([Path::new("-C"), scratch.path(), "config.h".as_ref(), "-C".as_ref(), &elfutils])
        .args(["AUTHORS", "COPYING", "COPYING-GPLV2", "COPYING-LGPLV3", "lib", "libelf"])
        .run()?;

    // A checkout can have private files that git does not track.
    let mut files: Vec<PathBuf> = if sh.path_exists(".git") {
        cmd!(sh, "git ls-files -z").read()?.split_terminator('\0').map(PathBuf::from).collect()
    } else {
        sh.read_dir(".")?.iter().filter_map(|path| path.file_name()).map(PathBuf::from).collect()
    };
    files.retain(|file| sh.path_exists(file) && file != Path::new("target"));
    Ok(tar("warpwatch").arg("--exclude-caches-all").args(files).run()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell() -> Result<Shell> {
        let sh = Shell::new()?;
        sh.change_dir(sim::repository());
        // The tests may run under sudo, whose PATH lacks Rust.
        let rust = Path::new(env!("CARGO")).with_file_name("");
        sh.set_var("PATH", format!("{}:{}", rust.display(), sh.var("PATH")?));
        Ok(sh)
    }

    #[test]
    fn the_notices_have_a_text_for_every_shipped_crate_for_libelf_and_for_the_page() -> Result<()> {
        let sh = shell()?;
        let page = text(&sh, &dependencies::shipped(&sh, Architecture::NATIVE)?)?;
        for name in ["aya", "aya-ebpf", "iced-x86", "libsqlite3-sys", "ring", "htm", "preact"] {
            assert!(page.contains(&format!("\n{name} ")), "{name} is missing");
        }
        for words in ["GNU LESSER GENERAL PUBLIC LICENSE", "Jean-loup Gailly", "The Libbpf Authors"]
        {
            assert!(page.contains(words), "{words} is missing");
        }
        assert!(page.contains(sh.read_file("agent/web/vendor/preact/LICENSE")?.trim_end()));
        assert!(!page.contains("\nproptest "), "a crate that only tests use is listed");
        Ok(())
    }

    #[test]
    fn a_crate_whose_licence_has_no_text_stops_the_notices() -> Result<()> {
        let sh = shell()?;
        let folder = sh.create_temp_dir()?;
        let bare = ShippedCrate {
            name: "bare".to_owned(),
            version: "1.0.0".to_owned(),
            licence: "MIT AND BSD-3-Clause".to_owned(),
            authors: Vec::new(),
            folder: folder.path().to_owned(),
        };
        assert!(
            text(&sh, &[bare])
                .is_err_and(|error| error.to_string().contains("bare has no licence"))
        );
        Ok(())
    }
}
