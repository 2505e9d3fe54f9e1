fn main() -> std::process::ExitCode {
    dripgate::cli::main()
}
