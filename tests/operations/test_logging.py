import logging

import pytest

import arcp

logger = logging.getLogger("an.app")


async def test_records_carry_the_id_of_their_job(serve, caplog):
    async def parent(input, ctx):
        logger.info("in the parent")
        child = await ctx.delegate("child")
        await child
        logger.info("back from %s", child.id)
        raise RuntimeError

    def child(input):
        logger.info("in a thread")

    caplog.set_level(logging.INFO, "arcp")
    caplog.set_level(logging.INFO, logger.name)
    caplog.handler.addFilter(job_ids := arcp.JobLogFilter())
    try:
        session = await (await serve(parent, child)).connect()
        job = await session.submit("parent", lease={"agent.delegate": ["child"]})
        with pytest.raises(arcp.InternalError):
            await job.result()
        logger.info("outside")
    finally:
        caplog.handler.removeFilter(job_ids)
    (child_id,) = (await job.info()).children
    lines = {record.getMessage().partition(" after")[0]: record.job_id for record in caplog.records}
    assert lines == {
        "in the parent": job.id,
        "in a thread": child_id,
        f"job {child_id} of child@1 ended as success": child_id,
        f"back from {child_id}": job.id,
        f"job {job.id} failed": job.id,
        f"job {job.id} of parent@1 ended as error": job.id,
        "outside": "-",
    }
