name: compilecheck nightly
description: Run a project's torch.compile suite, and fail only when something got worse.
inputs:
  options:
    description: Further options for `compilecheck nightly`, on one line or several. Quote a value that has spaces.
    default: ""
  python-version:
    description: The Python for compilecheck and for the torch environments that it builds.
    default: "3.12"
  disk-limit:
    description: Older torch environments are evicted beyond this.
    default: 8G
  name:
    description: Names the artifact and the history. Give each job its own.
    default: compilecheck
runs:
  using: composite
  steps:
    - uses: actions/setup-python@v6
      with:
        python-version: ${{ inputs.python-version }}
    - name: Install compilecheck
      shell: bash
      # Without torch: the controller never imports it, and each build gets its own environment.
      run: |
        python -m venv "$RUNNER_TEMP/compilecheck"
        "$RUNNER_TEMP/compilecheck/bin/pip" install --quiet uv
        echo "torch; sys_platform == 'never'" > "$RUNNER_TEMP/no-torch.txt"
        "$RUNNER_TEMP/compilecheck/bin/uv" pip install --quiet --python "$RUNNER_TEMP/compilecheck/bin/python" \
          --override "$RUNNER_TEMP/no-torch.txt" "$GITHUB_ACTION_PATH"
    - uses: actions/cache/restore@v5
      with:
        path: compilecheck-reports/nightly.json
        key: ${{ inputs.name }}-history-${{ github.run_id }}-${{ github.run_attempt }}
        restore-keys: ${{ inputs.name }}-history-
    - name: Run the suite
      shell: bash
      env:
        OPTIONS: ${{ inputs.options }}
        COMPILECHECK_ENV_LIMIT: ${{ inputs.disk-limit }}
      run: |
        rm -f compilecheck-reports/nightly.{html,xml}
        exec "$RUNNER_TEMP/compilecheck/bin/python" -I -c '
        import os, shlex, sys
        options = shlex.split(os.environ["OPTIONS"].replace("\\\n", " "))
        os.execv(sys.argv[1], sys.argv[1:] + options)
        ' "$RUNNER_TEMP/compilecheck/bin/compilecheck" nightly -o compilecheck-reports
    - name: Drop last night's report if the run wrote none
      if: always()
      shell: bash
      run: test -e compilecheck-reports/nightly.html || rm -f compilecheck-reports/nightly.json
    - uses: actions/cache/save@v5
      if: ${{ !cancelled() }}
      with:
        path: compilecheck-reports/nightly.json
        key: ${{ inputs.name }}-history-${{ github.run_id }}-${{ github.run_attempt }}
    - uses: actions/upload-artifact@v6
      if: always()
      with:
        name: ${{ inputs.name }}
        path: compilecheck-reports
        if-no-files-found: ignore
