- id: delivery-follow-ups
  turns:
    - query: Do you deliver to Portugal?
      relevant_ids: ["delivery#about"]
    - query: How much is that?
      contains: 5 euros
      relevant_ids: ["delivery#price"]
    - query: And how long does it take?
      contains: 3 working days
- id: return-follow-up
  turns:
    - query: Can I return a jacket?
    - query: How long do I have?
      contains: 30 days
      relevant_ids: ["return#time"]
- id: change-of-topic
  turns:
    - query: What does delivery cost?
      contains: 5 euros
    - query: My lamp needs a repair.
      relevant_ids: ["repair#about"]
    - query: What would I pay?
      contains: 40 euros
      not_contains: 5 euros
- id: no-topic-yet
  turns:
    - query: How much is it?
      not_contains: euros
    - query: I mean a return. Do I pay for it?
      contains: free
      relevant_ids: ["return#price"]
