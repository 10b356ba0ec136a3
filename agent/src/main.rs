fn main() -> std::process::ExitCode {
    warpwatch::main()
}
