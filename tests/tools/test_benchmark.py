import sys

from tools.benchmarks.benchmark import measure_jobs
from tools.benchmarks.job import Job
from tools.benchmarks.speed_tables import format_speed_table


def make_job(name, code, **settings):
    return Job(name, "workload", [sys.executable, "-c", code], **settings)


def parse_table(table):
    header, _, *rows = (line.strip("| ").split("|") for line in table.splitlines()[2:])
    return [{key.strip(): cell.strip() for key, cell in zip(header, row, strict=False)} for row in rows]


def test_measure_jobs_continues_after_failed_job(capsys):
    jobs = [
        make_job("failing", "raise SystemExit('no such model')", item_count=1),
        make_job("self-timed", """print('{"seconds": 4, "item_count": 10}')"""),
    ]
    failing, self_timed = measure_jobs(jobs, repeat_count=1)
    assert "no such model" in failing["error"]
    assert "no such model" in capsys.readouterr().err
    assert self_timed["items_per_second"] == 2.5


def test_measure_jobs_counts_faces_and_rejects_missing_results():
    code = """print('{"faces": [1, 2, 3]}'); print('{"faces": []}')"""
    jobs = [make_job("job", code, item_count=count, prints_faces=True) for count in (2, 3)]
    complete, incomplete = measure_jobs(jobs, repeat_count=1)
    assert (complete["face_count"], complete["detection_rate"]) == (3, 0.5)
    assert "2 results were printed for 3 images" in incomplete["error"]


def test_job_measures_memory_of_job_alone():
    small, large = (make_job("job", f"b'x' * ({size} * 2**20)", item_count=1).measure() for size in (0, 100))
    assert small["peak_megabytes"] < 40
    assert 100 < large["peak_megabytes"] < 140


def test_speed_table_compares_within_workload_or_across_sizes():
    results = [
        {"name": name, "workload": workload, "seconds": seconds, "items_per_second": speed, "peak_megabytes": memory}
        for name, workload, seconds, speed, memory in (
            ("first", "100", 4, 25, 100),
            ("second", "100", 2, 50, 100),
            ("first", "1,000", 20, 50, 150),
        )
    ]
    assert [row["Speed ratio"] for row in parse_table(format_speed_table("crowds", results))] == ["", "2.00", ""]
    growth = parse_table(format_speed_table("growth", results))[-1]
    assert (growth["Time growth"], growth["Memory growth"]) == ("5.0", "1.50")
