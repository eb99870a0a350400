from playwright.async_api import expect

import arcp
from tests.models.calling import chat
from tests.support.upstream import MockUpstream


async def test_a_model_call_is_one_line_and_tiny_costs_add_up(serve, stack, page, visit):
    def refund(order: int, note: str) -> str:
        return f"refunded {order}"

    async def agent(input, ctx):
        for _ in range(3):
            await chat(ctx)
        return await ctx.guard(refund, approve=True)(7, "a  <b>")

    upstream, runtime = stack.enter_context(MockUpstream()), arcp.Runtime()
    upstream.input_tokens = 58
    upstream.hold(times=1)
    price = arcp.Price(input="0.15", output="0.60")
    runtime.models("small", api="openai", price=price, **upstream.openai)
    runtime.agent(agent)
    served = await serve(runtime)
    lease = {"model.use": "small", "tool.call": "refund", "cost.budget": ["usd:0.1", "USD:0.2"]}
    job = await (await served.connect()).submit("agent", lease=lease)
    await visit(served.url, f"jobs/{job.id}?tab=events")
    lines = page.locator(".event .text")
    await expect(lines).to_have_text(["small · no answer so far"])
    upstream.release()
    await expect(page.locator(".event .kind")).to_have_text(["model"] * 3 + ["question"])
    await expect(lines.first).to_contain_text("small · 58 in, 8 out · 0.0000135 USD")
    await expect(page.get_by_role("region", name="Models")).to_contain_text(
        "3 calls0.0000405 USDTokens: 174 in, 24 out"
    )
    await expect(page.get_by_role("region", name="Budget")).to_contain_text(
        "0.2999595 USD leftof 0.30.0000405 used"
    )
    await lines.first.click()
    await expect(page.get_by_label("Selected event")).to_contain_text("chat/completions")
    await page.get_by_label("Kind of event").select_option("Metrics")
    await expect(lines).to_have_count(6)
    await page.get_by_role("link", name="Conversation").click()
    await expect(page.locator(".line")).to_contain_text(["58 in, 8 out0.0000135 USD"] * 3)
    assert (
        await page.locator(".question .prompt").inner_text()
        == 'Allow refund(order=7, note="a  <b>")?'
    )
    await page.get_by_role("button", name="Yes").click()
    await expect(page.get_by_label("Result")).to_contain_text("refunded 7")
