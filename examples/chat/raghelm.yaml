target:
  id: shop-chat
  service:
    start: [python, -B, -m, uvicorn, "server:app", --port, 8731]
    ready: http://127.0.0.1:8731/health
  http:
    url: http://127.0.0.1:8731/chat
    body:
      message: "{{query}}"
      session: "{{session_id}}"
    response:
      answer: token
      retrieved: sources
      done: finished
suite:
  cases: conversations.yaml
models: none
privacy:
  synthetic_demo_data: true
  contains_private_customer_data: false
