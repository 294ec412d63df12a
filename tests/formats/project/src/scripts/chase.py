from dataclasses import dataclass
from datetime import date
from decimal import Decimal

DURABLE = True


@dataclass
class Invoice:
    due: date
    amount: Decimal


def look_up() -> Invoice:
    return Invoice(date(2027, 1, 1), Decimal("9.50"))


async def check(row: int) -> str:
    if row == 2:
        raise ValueError("Row 2 is empty")
    return await note(f"row {row}")


async def main(wait: str) -> str:
    invoice = await axon.step("invoice", look_up)
    rows = await axon.map(check, [1, 2, 3], errors="keep")
    if wait == "timer":
        got = await axon.sleep("36500d")
    elif wait == "question":
        got = (await axon.ui.ask("Which plan?", ["basic", "pro"], park=True)).selected
    else:
        got = await axon.receive(wait, int)
    return f"{invoice.amount * 2} by {invoice.due.year}, {rows[1]!r}, {got}"
