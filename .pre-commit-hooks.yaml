- id: trueup-validate
  name: trueup validate
  description: Checks trueup's specs and their sources offline, with the trueup on your PATH.
  language: system
  entry: trueup validate
  # Any file can be a source, and a deleted one can break a spec that did not change.
  always_run: true
  pass_filenames: false
  stages: [pre-commit, pre-merge-commit, pre-push, manual]
  minimum_pre_commit_version: "3.2.0"
