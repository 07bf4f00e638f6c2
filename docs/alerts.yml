# Example Prometheus rules for streamlr's /metrics, scraped under the job name `streamlr`.
#
# increase() misses what a counter holds at its first scrape. So the rules for events and for lost
# observations also fire for a series that is new on a server that was already being scraped.
groups:
  - name: streamlr-service
    rules:
      - alert: StreamlrDown
        expr: up{job="streamlr"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The API is down, or cannot reach Redis.

      - alert: StreamlrNoWorker
        expr: streamlr_workers == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: No worker is running, so nothing is being learned.

      - alert: StreamlrRedisProblem
        expr: streamlr_redis_problem == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Redis has the problem {{ $labels.kind }}; `streamlr status` says what to do."

      - alert: StreamlrUnreadStream
        expr: streamlr_unread_streams > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A stream has a name that no model can have; `streamlr status` says which.

      - alert: StreamlrWebhookRefused
        expr: increase(streamlr_webhook_refused_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The webhook refused an event; the notifier's log says why.

      - alert: StreamlrModelStuck
        expr: streamlr_trouble == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.model }} cannot learn; `streamlr show` says why."

      - alert: StreamlrFallingBehind
        expr: streamlr_backlog > 100000 and deriv(streamlr_backlog[10m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanize }} observations are waiting for {{ $labels.model }}."

      - alert: StreamlrLostObservations
        expr: >-
          increase(streamlr_lost_total[15m]) > 0
          or (streamlr_lost_total > 0 unless streamlr_lost_total offset 15m)
          and on (job, instance) streamlr_models offset 15m
        labels: { severity: warning }
        annotations:
          summary: Observations for {{ $labels.model }} were deleted before they were read.

  - name: streamlr-models
    rules:
      # Counts events, including anomalies and departures from a baseline, since
      # on a fast stream streamlr_drifted can rise and fall between scrapes.
      - alert: StreamlrChanged
        expr: >-
          increase(streamlr_major_events_total[10m]) > 0
          or (streamlr_major_events_total > 0 unless streamlr_major_events_total offset 10m)
          and on (job, instance) streamlr_models offset 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has had a major event; `streamlr events` says which."

      # Lasts as long as the departure, where StreamlrChanged marks its start and its end.
      - alert: StreamlrOffBaseline
        expr: streamlr_drifted == 1 and streamlr_baseline_bias
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} departs from its baseline; `streamlr show` says how far."

      # For models whose x is time, and that have a threshold.
      - alert: StreamlrThresholdNear
        expr: streamlr_time_to_threshold_seconds < 3 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: >-
            {{ $labels.model }} {{ $labels.key }} reaches its threshold
            in {{ $value | humanizeDuration }}.

      - alert: StreamlrLowR2
        expr: streamlr_r2_low == 1
        for: 5m
        labels: { severity: info }
        annotations:
          summary: The recent R² of {{ $labels.model }} is below its floor.

      - alert: StreamlrStale
        expr: streamlr_age_seconds{key=""} > 3600
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has had no data for {{ $value | humanizeDuration }}."

      - alert: StreamlrRejecting
        expr: rate(streamlr_rejected_total[10m]) > 0.01 * rate(streamlr_observations_total[10m])
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of the input of {{ $labels.model }} is rejected; see `streamlr rejected`.
