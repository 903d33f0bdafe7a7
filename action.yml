name: trueup validate
description: Checks a repository's trueup specs offline, and shows each fault beside its line.

inputs:
  paths:
    description: The files and folders to report on, one on each line.
    default: .
  base:
    description: The trunk, whose versions are frozen. It needs a checkout with its history. Empty skips that check.
    default: origin/${{ github.event.repository.default_branch }}
  config:
    description: A config file, to check against its stages, grants and limits. None of its secrets is read.
    default: ""
  version:
    description: The release to run. Default is the version of this action.
    default: ""
  sha256:
    description: The checksum of that release's archive. Default is the one in the release's SHA256SUMS.
    default: ""
  repository:
    description: The OWNER/NAME that has the releases. Default is the repository of this action.
    default: ""

runs:
  using: composite
  steps:
    - name: Install trueup
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/action/install"'
      env:
        VERSION: ${{ inputs.version }}
        SHA256: ${{ inputs.sha256 }}
        RELEASES_REPOSITORY: ${{ inputs.repository || github.action_repository }}
    - name: Validate
      shell: bash
      run: '"$GITHUB_ACTION_PATH/deploy/action/validate"'
      env:
        PATHS: ${{ inputs.paths }}
        BASE: ${{ inputs.base }}
        CONFIG: ${{ inputs.config }}
