version: 2
updates:
  - package-ecosystem: github-actions
    directories: [/, /runner]
    schedule:
      interval: monthly
    cooldown:
      default-days: 7
