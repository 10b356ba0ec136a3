//! Shortens a kernel's name to its namespaces and its own name, without template or call arguments.
//!
//! That is the start of the mangled name, and a kernel is never a member, an operator or a local
//! function. So one pass over the start is enough. Unlike a full demangler, it takes bounded time
//! on any input, and works on a name that was cut short.

use crate::text;

/// Accepts a mangled name or a demangled signature. Any other text is kept as it is.
pub fn short_kernel_name(name: &[u8]) -> String {
    text::label(
        name_in_mangled(name).or_else(|| name_in_signature(name)).as_deref().unwrap_or(name),
    )
}

/// Shortens a name as profilers give it, such as `void at::add<float>(float*)`.
fn name_in_signature(signature: &[u8]) -> Option<Vec<u8>> {
    if !signature.starts_with(b"void ") && !signature.ends_with(b")") {
        return None;
    }
    let mut rest = signature;
    let mut name = Vec::new();
    let mut template_depth = 0usize;
    loop {
        skip_prefix(&mut rest, b"(anonymous namespace)::");
        match (rest.split_off_first(), template_depth) {
            (None, _) | (Some(b'('), 0) => break,
            (Some(b'<'), _) => template_depth += 1,
            (Some(b'>'), _) => template_depth = template_depth.checked_sub(1)?,
            // What came before this space was the return type.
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

/// Shortens a name in the Itanium C++ ABI's mangling.
fn name_in_mangled(name: &[u8]) -> Option<Vec<u8>> {
    let mut rest = name.strip_prefix(b"_Z")?;
    let is_nested = skip_prefix(&mut rest, b"N");
    let mut parts: Vec<&[u8]> = Vec::new();
    if skip_prefix(&mut rest, b"St") {
        parts.push(b"std");
    }
    loop {
        // `L` marks internal linkage.
        skip_prefix(&mut rest, b"L");
        let part = identifier(&mut rest)?;
        // Anonymous namespaces are left out, since nvcc names them after the source file.
        if !part.starts_with(b"_GLOBAL__N") && !part.starts_with(b"_INTERNAL_") {
            parts.push(part);
        }
        while is_nested && skip_prefix(&mut rest, b"B") {
            // `B` introduces an ABI tag, which is left out.
            identifier(&mut rest)?;
        }
        if !is_nested || matches!(rest.first(), Some(b'I' | b'E')) {
            return Some(parts.join(&b"::"[..])).filter(|name| !name.is_empty());
        }
    }
}

/// Advances `rest` past the prefix, and returns whether the prefix was there.
fn skip_prefix(rest: &mut &[u8], prefix: &[u8]) -> bool {
    let Some(after) = rest.strip_prefix(prefix) else { return false };
    *rest = after;
    true
}

/// Reads a length in decimal, and then that many bytes.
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
