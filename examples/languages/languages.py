"""Python finds orders, Node.js totals each one, and Java writes the invoice.

rayflow run examples/languages/languages.py
"""

from rayflow import DAG, ProgramOperator, task

with DAG("languages", params={"customer": "Zoë"}) as dag:

    @task
    def orders():
        return [
            {"id": "A-1", "lines": [{"cents": 250, "count": 4}, {"cents": 1999, "count": 1}]},
            {"id": "A-2", "lines": []},
            {"id": "A-3", "lines": [{"cents": 500, "count": 2}]},
        ]

    totals = ProgramOperator.partial(task_id="total", command=["node", "{{ dag.folder }}/total.mjs"]).expand(
        item=orders()
    )

    ProgramOperator(
        task_id="invoice",
        command=["java", "{{ dag.folder }}/Invoice.java"],
        inputs={"totals": totals.output},
        trigger_rule="none_failed",
    )
