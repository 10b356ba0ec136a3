//! A kernel's short name: its namespaces and its own name, without template or call arguments.
//!
//! That is the start of the mangled name, and a kernel is never a member, an operator or a local
//! function. So one pass over the start is enough. Unlike a full demangler, it takes bounded time
//! on any input, and works on a name that was cut short.

use crate::text;

/// A name that is neither mangled nor demangled in a way that a kernel's can be is kept as it is.
pub fn short_kernel_name(name: &[u8]) -> String {
    text::label(qualified_name(name).or_else(|| within_signature(name)).as_deref().unwrap_or(name))
}

/// For names as profilers give them, such as `void at::add<float>(float*)`.
fn within_signature(signature: &[u8]) -> Option<Vec<u8>> {
    if !signature.starts_with(b"void ") && !signature.ends_with(b")") {
        return None;
    }
    let (mut rest, mut name, mut depth) = (signature, Vec::new(), 0usize);
    loop {
        eat(&mut rest, b"(anonymous namespace)::");
        match (rest.split_off_first(), depth) {
            (None, _) | (Some(b'('), 0) => break,
            (Some(b'<'), _) => depth += 1,
            (Some(b'>'), _) => depth = depth.checked_sub(1)?,
            // That was the return type.
            (Some(b' '), 0) if !rest.starts_with(b"(") || rest.starts_with(b"(anonymous ") => {
                name.clear()
            }
            (Some(byte), 0) => name.push(*byte),
            _ => {}
        }
    }
    let is_plain = name.iter().all(|byte| byte.is_ascii_alphanumeric() || b"_:".contains(byte));
    Some(name).filter(|name| is_plain && !name.is_empty())
}

fn qualified_name(name: &[u8]) -> Option<Vec<u8>> {
    let mut rest = name.strip_prefix(b"_Z")?;
    let is_nested = eat(&mut rest, b"N");
    let mut parts: Vec<&[u8]> = Vec::new();
    if eat(&mut rest, b"St") {
        parts.push(b"std");
    }
    loop {
        // Internal linkage.
        eat(&mut rest, b"L");
        let part = identifier(&mut rest)?;
        // An anonymous namespace, which nvcc names after the source file.
        if !part.starts_with(b"_GLOBAL__N") && !part.starts_with(b"_INTERNAL_") {
            parts.push(part);
        }
        while is_nested && eat(&mut rest, b"B") {
            // An ABI tag.
            identifier(&mut rest)?;
        }
        if !is_nested || matches!(rest.first(), Some(b'I' | b'E')) {
            return Some(parts.join(&b"::"[..])).filter(|name| !name.is_empty());
        }
    }
}

fn eat(rest: &mut &[u8], prefix: &[u8]) -> bool {
    rest.strip_prefix(prefix).map(|after| *rest = after).is_some()
}

/// A length in decimal, and that many bytes.
fn identifier<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (digits, after) =
        rest.split_at(rest.iter().take_while(|byte| byte.is_ascii_digit()).count());
    let (name, after) = after.split_at_checked(str::from_utf8(digits).ok()?.parse().ok()?)?;
    *rest = after;
    Some(name)
}

#[cfg(test)]
#[expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "a test runs the C++ compiler"
)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;

    use super::*;

    const KERNELS: &str = "
        void plain(float *) {}
        extern \"C\" void triton_poi_fused_0() {}
        [[gnu::used]] static void internal(int) {}
        namespace at { namespace native {
            template <int N, class F> void elementwise(F, int) {}
            struct Add {};
            template void elementwise<4, Add>(Add, int);
            namespace { [[gnu::used]] void hidden() {} }
            [[gnu::abi_tag(\"v2\")]] void tagged() {}
        } }
        template <class T> void top(T) {}
        template void top<at::native::Add>(at::native::Add);";

    #[test]
    fn names_that_a_real_compiler_mangled_are_shortened() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("kernels.cpp"), KERNELS).unwrap();
        let run = |words: &[&str]| {
            Command::new(words[0]).args(&words[1..]).current_dir(&folder).output().unwrap()
        };
        assert!(run(&["g++", "-c", "kernels.cpp"]).status.success());
        let symbols = run(&["nm", "--just-symbols", "kernels.o"]).stdout;
        let mut names: Vec<_> =
            symbols.trim_ascii().split(|byte| *byte == b'\n').map(short_kernel_name).collect();
        names.sort();
        let demangled = run(&["nm", "--just-symbols", "--demangle", "kernels.o"]).stdout;
        for signature in demangled.trim_ascii().split(|byte| *byte == b'\n') {
            let short = short_kernel_name(signature);
            assert!(names.contains(&short) || short.contains("[abi:"), "{short}");
        }
        let expected = "at::native::elementwise at::native::hidden at::native::tagged internal plain top triton_poi_fused_0";
        assert_eq!(names.join(" "), expected);
    }

    #[test]
    fn a_name_that_was_cut_inside_its_arguments_is_still_shortened() {
        assert_eq!(short_kernel_name(b"_ZN7cutlass7Kernel2I62cutlass_80_ten"), "cutlass::Kernel2");
        assert_eq!(short_kernel_name(b"_Z99999999999999999999999x"), "_Z99999999999999999999999x");
    }

    #[test]
    fn a_return_type_is_dropped_and_free_text_is_kept() {
        let signature =
            b"std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(Params)";
        assert_eq!(short_kernel_name(signature), "internal::gemvx::kernel");
        assert_eq!(short_kernel_name(b"my attention (forward)"), "my attention (forward)");
    }

    proptest! {
        #[test]
        fn any_name_gives_a_label(name in "_ZN?([LBIE]|St|[0-9]{1,2}[a-z\\n\u{e9}]{0,12}){0,80}") {
            let short = short_kernel_name(name.as_bytes());
            prop_assert!((1..=text::MAX_LABEL_BYTES).contains(&short.len()) && !short.contains('\n'));
        }
    }
}
