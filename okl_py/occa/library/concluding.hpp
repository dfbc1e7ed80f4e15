// What is said when a process ends.

okl_outcome okl_occa_conclude() {
  Process &run = process();
  if (run.owner != getpid()) return {run.was_asked, run.ours > 0, false, true};
  const std::lock_guard guard(run.lock);
  warnings().conclude();
  const bool has_run_kernels = run.ours || !findings().unchecked_calls.empty();
  if (IS_CHECK && (has_run_kernels || findings().launches || findings().has_errors())) say_once(findings().summary());
  if (run.profile && !run.is_stopping) {
    const std::lock_guard guard(profile().lock);
    say_once(profile_tables());
    if (*okl_occa_settings().trace && profile().has_begun) say_once(save_trace());
  }
  return {run.was_asked, run.ours > 0, findings().has_errors(), run.is_stopping};
}
