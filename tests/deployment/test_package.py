"""The wheel and the sdist, installed outside this checkout. Only the dependencies come from the tests' venv."""

import ast
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
import venv
import zipfile
from importlib import metadata
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
# Their drivers need a server that the tests do not have.
UNLOCKED_EXTRAS = ("bigquery", "mssql", "redshift", "snowflake", "trino")
UNLOCKED_MODULES = {
    "google": ["google-cloud-bigquery"],
    "pymssql": ["pymssql"],
    "redshift_connector": ["redshift-connector"],
    "snowflake": ["snowflake-connector-python"],
    "trino": ["trino"],
}
FILES = {
    path.relative_to(ROOT / "include").as_posix()
    for path in (ROOT / "include/daybook").rglob("*")
    if path.is_file() and not {"__pycache__", ".ruff_cache"} & set(path.parts)
}
# Whoever loads the pytest plugin has pytest. The others are parts of a declared library, which sets their versions.
PROVIDED_BY = {
    "pytest": None,
    "starlette": "fastapi",
    "pydantic-core": "pydantic",
    "sqlalchemy": "apache-airflow",
    "apache-airflow-core": "apache-airflow",
    "apache-airflow-task-sdk": "apache-airflow",
}

pytestmark = pytest.mark.xdist_group("package")


def run_process(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, (result.stdout + result.stderr)[-4000:]
    return result.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The files as they are now, committed or not."""
    directory = tmp_path_factory.mktemp("repository")
    shutil.copytree(ROOT / "include", directory / "include")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, directory)
    author = ["-c", "user.name=Test", "-c", "user.email=test@x.example", "-c", "commit.gpgsign=false"]
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Test"]):
        run_process("git", *command, cwd=directory)
    return directory


@pytest.fixture(scope="module")
def distributions(repository, tmp_path_factory):
    """The sdist, and the wheel that is built from it."""
    directory = tmp_path_factory.mktemp("dist")
    run_process(sys.executable, "-m", "build", "--no-isolation", "--outdir", directory, repository)
    return {path.suffix: path for path in directory.iterdir()}


def test_the_wheel_and_the_sdist_hold_every_file_of_the_package(distributions):
    assert {".j2", ".sql", ".css", ".js", ".json", ".in", ".typed"} <= {Path(name).suffix for name in FILES}
    with zipfile.ZipFile(distributions[".whl"]) as wheel, tarfile.open(distributions[".gz"]) as sdist:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == FILES
        assert any(name.endswith("licenses/LICENSE") for name in wheel.namelist())
        assert {name.partition("/include/")[2] for name in sdist.getnames()} >= FILES


def test_the_changelog_begins_with_this_version():
    assert (ROOT / "CHANGELOG.md").read_text().split("\n## ")[1].split()[0] == PROJECT["version"]


def test_every_imported_library_is_declared():
    declared = {canonicalize_name(Requirement(entry).name) for entry in sum(EXTRAS.values(), PROJECT["dependencies"])}
    imported = set()
    for path in (ROOT / "include/daybook").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [entry.name for entry in node.names] if isinstance(node, ast.Import) else [node.module]
                imported |= {name.partition(".")[0] for name in names}
    distributions_by_module = metadata.packages_distributions() | UNLOCKED_MODULES
    undeclared = {
        module
        for module in imported - sys.stdlib_module_names - {"daybook"}
        if not {PROVIDED_BY.get(name, name) for name in map(canonicalize_name, distributions_by_module[module])}
        & {*declared, None}
    }
    assert undeclared == set()


@pytest.mark.parametrize("extra", [extra for extra in EXTRAS if extra not in UNLOCKED_EXTRAS])
def test_the_locks_satisfy_each_extra_and_all_that_it_needs(extra):
    locks = ["requirements.txt", *["compose/requirements.txt"] * (extra == "celery")]
    locks += ["requirements-dev.txt"] * (extra in ("azure", "duckdb", "gcs", "mysql", "s3", "ses", "sftp"))
    pins = (line.split("==") for lock in locks for line in (ROOT / lock).read_text().splitlines() if "==" in line)
    locked = {canonicalize_name(name): version for name, version in pins}
    pending, seen = [Requirement(entry) for entry in PROJECT["dependencies"] + EXTRAS[extra]], set()
    while pending:
        requirement = pending.pop()
        assert requirement.specifier.contains(locked[canonicalize_name(requirement.name)], prereleases=True), (
            requirement
        )
        for option in {"", *requirement.extras}:
            if (requirement.name, option) not in seen:
                seen.add((requirement.name, option))
                dependencies = map(Requirement, metadata.requires(requirement.name) or ())
                pending += [
                    entry for entry in dependencies if not entry.marker or entry.marker.evaluate({"extra": option})
                ]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_starts_a_project_that_sends(
    source, distributions, repository, tmp_path, database, relay, open_airflow
):
    prefix, project = tmp_path / "venv", tmp_path / "project"
    venv.create(prefix, symlinks=True)
    python, daybook = prefix / "bin/python", prefix / "bin/daybook"
    # Python does not follow the .pth files of a directory that is named in one, so the checkout is not importable.
    packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    (packages / "dependencies.pth").write_text(str(Path(pytest.__file__).parents[1]))
    target = distributions[".whl"] if source == "wheel" else f"git+{repository.as_uri()}"
    run_process(
        python, "-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed", target
    )
    package_path = run_process(python, "-c", "import daybook; print(*daybook.__path__)", cwd=tmp_path)
    assert package_path.strip() == str(packages / "daybook")

    run_process(daybook, "init", project, cwd=tmp_path)
    connections = {"LEDGER": database.uri, "SOURCE": database.uri, "SMTP": relay.uri}
    env = {f"AIRFLOW_CONN_DAYBOOK_{name}": uri for name, uri in connections.items()}
    with open_airflow(project, env, components=()) as airflow:
        process_options = {"env": airflow.build_process_env(), "cwd": tmp_path}
        for command in ("migrate", "sync"):
            run_process(daybook, command, **process_options)
        run_process(python, "-m", "airflow", "dags", "test", "daybook_recover", **process_options)
    [sent] = relay.received
    assert sent.recipient == "you@example.com"
    assert "Notebooks" in sent.message.get_body(["html"]).get_content()
