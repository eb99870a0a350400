# %% Host a blocking function. Run the cells in Jupyter or VS Code, or the file as a script.
import csv
import io
import statistics

import arcp

runtime = arcp.Runtime()


@runtime.agent
def means(table: arcp.ArtifactRef, ctx: arcp.sync.Context) -> arcp.ArtifactRef:
    """Take a CSV file of numbers, and return one with each column's mean."""
    header, *rows = csv.reader(io.StringIO(ctx.fetch_artifact(table).decode("utf-8-sig")))
    summary = io.StringIO()
    for index, name in enumerate(header):
        csv.writer(summary).writerow([name, statistics.fmean(float(row[index]) for row in rows)])
        ctx.progress(index + 1, len(header), units="columns")
    return ctx.put_artifact(summary.getvalue(), content_type="text/csv")


server = arcp.sync.serve(runtime)
session = arcp.sync.connect(server.url)

# %% Send a file, and watch the job.
table = session.put_artifact("width,height\n1,10\n3,30\n", content_type="text/csv")
job = session.submit("means", table)
for event in job.events():
    if isinstance(event, arcp.events.Progress):
        print(f"{event.current} of {event.total} {event.units}")

# %% Get a file back.
print(session.fetch_artifact(job.result(arcp.ArtifactRef)).decode())

# %%
session.close()
server.close()
