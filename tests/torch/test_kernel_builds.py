"""How the C++ kernels of a trial get built."""


def test_a_trial_that_runs_alone_compiles_on_several_threads(session, request_for, monkeypatch):
    monkeypatch.setattr(session.runner, "jobs", 2)
    script = """
        import subprocess, threading
        run, builds = subprocess.run, []
        def noting(words, *args, **kwargs):
            builds.extend(threading.current_thread() for word in words if str(word).endswith(".main.so"))
            return run(words, *args, **kwargs)
        subprocess.run = noting
        torch.compile(lambda x: x.sin() * 0.318207)(torch.ones(3))
        assert len(builds) == 1 and builds[0] is not threading.main_thread(), builds
    """
    assert session.oracle.ask(request_for(script)).trial.status == "pass"
