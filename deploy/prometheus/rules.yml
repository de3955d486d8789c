groups:
  - name: graphkiln-recording
    rules:
      - record: instance_status:graphkiln_requests:rate5m
        expr: rate(graphkiln_requests_total[5m])
      - record: instance:graphkiln_requests_refused:ratio_rate5m
        expr: |
          sum by (job, instance) (instance_status:graphkiln_requests:rate5m{status="resource_exhausted"})
          / sum by (job, instance) (instance_status:graphkiln_requests:rate5m)
      - record: instance:graphkiln_queue_wait_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (job, instance, le) (rate(graphkiln_queue_wait_seconds_bucket[5m])))
      - record: job:graphkiln_cache_reuse:ratio_rate5m
        expr: |
          sum by (job) (rate(graphkiln_cache_requests_total{result!="miss"}[5m]))
          / sum by (job) (rate(graphkiln_cache_requests_total[5m]))
      - record: job_pass:graphkiln_pass_duration_seconds:p95_5m
        expr: histogram_quantile(0.95, sum by (job, pass, le) (rate(graphkiln_pass_duration_seconds_bucket[5m])))

  - name: graphkiln-alerts
    rules:
      - alert: GraphkilnUnavailable
        expr: absent(graphkiln_ready == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No server is ready.
          runbook: docs/runbook.md#graphkilnunavailable
      - alert: GraphkilnReplicaDown
        expr: up{job="graphkiln"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer Prometheus."
          runbook: docs/runbook.md#graphkilnreplicadown
      - alert: GraphkilnRestarting
        expr: changes(process_start_time_seconds{job="graphkiln"}[30m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has restarted {{ $value }} times in half an hour."
          runbook: docs/runbook.md#graphkilnrestarting
      - alert: GraphkilnInternalErrors
        expr: increase(graphkiln_requests_total{status="internal"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: A compile on {{ $labels.instance }} failed through a fault of graphkiln's.
          runbook: docs/runbook.md#graphkilninternalerrors
      - alert: GraphkilnSheddingLoad
        expr: instance:graphkiln_requests_refused:ratio_rate5m > 0.05
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses {{ $value | humanizePercentage }} of its requests."
          runbook: docs/runbook.md#graphkilnsheddingload
      - alert: GraphkilnQueueSlow
        expr: instance:graphkiln_queue_wait_seconds:p95_5m > 5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: One request in twenty waits over 5 s for a thread on {{ $labels.instance }}.
          runbook: docs/runbook.md#graphkilnqueueslow
      - alert: GraphkilnCallerRefused
        expr: rate(graphkiln_caller_refusals_total[5m]) / rate(graphkiln_caller_requests_total{caller!=""}[5m]) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has no room for most requests of {{ $labels.caller }}."
          runbook: docs/runbook.md#graphkilncallerrefused
      - alert: GraphkilnRequestTooLarge
        expr: increase(graphkiln_compile_memory_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused a request that cannot fit in its memory."
          runbook: docs/runbook.md#graphkilnrequesttoolarge
      - alert: GraphkilnMemoryShort
        expr: quantile_over_time(0.5, graphkiln_compile_memory_waiting[5m]) >= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Compiles on {{ $labels.instance }} keep waiting for memory.
          runbook: docs/runbook.md#graphkilnmemoryshort
      - alert: GraphkilnRequestQuarantined
        expr: graphkiln_quarantined_requests > 0 or increase(graphkiln_quarantine_refusals_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refuses a request that has crashed a server."
          runbook: docs/runbook.md#graphkilnrequestquarantined
      - alert: GraphkilnCacheChurning
        # Memory is the last resort only where there is no disk cache.
        expr: |
          (
            rate(graphkiln_disk_cache_evictions_total[15m]) > 0
            or rate(graphkiln_memory_cache_evictions_total[15m]) > 0 and graphkiln_disk_cache_size_bytes == 0
          )
          and on (job, instance)
            sum by (job, instance) (rate(graphkiln_cache_requests_total{result="miss"}[15m]))
            / sum by (job, instance) (rate(graphkiln_cache_requests_total[15m])) > 0.5
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} keeps evicting results, and most of its requests miss."
          runbook: docs/runbook.md#graphkilncachechurning
      - alert: GraphkilnDumpsFailing
        expr: increase(graphkiln_dump_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not keep a flight record or another dump."
          runbook: docs/runbook.md#graphkilndumpsfailing
      - alert: GraphkilnKernelsFailing
        expr: increase(graphkiln_fusion_fallbacks_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not compile a kernel, and left its ops unfused."
          runbook: docs/runbook.md#graphkilnkernelsfailing
      - alert: GraphkilnCacheWritesFailing
        expr: increase(graphkiln_disk_cache_write_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not write to its disk cache."
          runbook: docs/runbook.md#graphkilncachewritesfailing
      - alert: GraphkilnCacheDamaged
        expr: increase(graphkiln_cache_misses_total{reason="damaged"}[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} found a damaged entry in its disk cache."
          runbook: docs/runbook.md#graphkilncachedamaged
      - alert: GraphkilnStoreDown
        expr: avg_over_time(graphkiln_store_up[5m]) < 0.5 and graphkiln_store_configured == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} mostly cannot use the shared store."
          runbook: docs/runbook.md#graphkilnstoredown
      - alert: GraphkilnStoreFull
        expr: increase(graphkiln_store_write_failures_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: The shared store is too full for the entries of {{ $labels.instance }}.
          runbook: docs/runbook.md#graphkilnstorefull
      - alert: GraphkilnStoreTampered
        expr: increase(graphkiln_store_rejections_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} got an entry with a wrong seal from the shared store."
          runbook: docs/runbook.md#graphkilnstoretampered
      - alert: GraphkilnPurgeMissed
        expr: |
          graphkiln_store_last_purge_timestamp_seconds
            < on (job) group_left () max by (job) (graphkiln_store_last_purge_timestamp_seconds)
          and graphkiln_store_configured == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The last purge has not reached {{ $labels.instance }}.
          runbook: docs/runbook.md#graphkilnpurgemissed
      - alert: GraphkilnRankFault
        expr: increase(graphkiln_rank_faults_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "A job on {{ $labels.instance }} has collectives that cannot complete: {{ $labels.finding }}."
          runbook: docs/runbook.md#graphkilnrankfault
      - alert: GraphkilnRankCheckUndecided
        expr: increase(graphkiln_undecided_rank_checks_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: A job's ranks on {{ $labels.instance }} waited in vain, and went on unchecked.
          runbook: docs/runbook.md#graphkilnrankcheckundecided
      - alert: GraphkilnRankReportsEvicted
        expr: increase(graphkiln_job_evictions_total{kind="report", timing="early"}[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} evicted rank reports that a verdict may need."
          runbook: docs/runbook.md#graphkilnrankreportsevicted
      - alert: GraphkilnRecordsEvicted
        expr: increase(graphkiln_job_evictions_total{kind!="report", timing="early"}[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} evicted a {{ $labels.kind }} that was less than an hour old."
          runbook: docs/runbook.md#graphkilnrecordsevicted
      - alert: GraphkilnFixedPointLimit
        expr: increase(graphkiln_fixed_point_limit_total[1h]) > 0
        labels: {severity: info}
        annotations:
          summary: The pipeline {{ $labels.pipeline }} did not settle on a graph on {{ $labels.instance }}.
          runbook: docs/runbook.md#graphkilnfixedpointlimit
      - alert: GraphkilnCallsDenied
        expr: rate(graphkiln_denied_calls_total[5m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} keeps turning calls away as {{ $labels.status }}."
          runbook: docs/runbook.md#graphkilncallsdenied
      - alert: GraphkilnFileDescriptorsLow
        expr: process_open_fds{job="graphkiln"} / process_max_fds > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} uses {{ $value | humanizePercentage }} of its file descriptors."
          runbook: docs/runbook.md#graphkilnfiledescriptorslow
      - alert: GraphkilnLogLinesDropped
        expr: increase(graphkiln_dropped_log_lines_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has dropped lines of its log."
          runbook: docs/runbook.md#graphkilnloglinesdropped
      - alert: GraphkilnMixedVersions
        expr: count by (job) (count by (job, version) (graphkiln_build_info)) > 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: The replicas have run {{ $value }} versions for an hour.
          runbook: docs/runbook.md#graphkilnmixedversions
      - alert: GraphkilnProxyHasNoReplica
        expr: haproxy_backend_active_servers{job="graphkiln-proxy", proxy="replicas"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The proxy {{ $labels.instance }} can reach no replica.
          runbook: docs/runbook.md#graphkilnproxyhasnoreplica
      - alert: GraphkilnProxiesDisagree
        expr: stddev by (job) (haproxy_backend_active_servers{job="graphkiln-proxy", proxy="replicas"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The proxies see different numbers of replicas, so a job's ranks may not meet.
          runbook: docs/runbook.md#graphkilnproxiesdisagree
      - alert: GraphkilnReplicaDropped
        # One that has stopped or restarted was dropped for a good reason.
        expr: |
          increase(haproxy_server_check_up_down_total{job="graphkiln-proxy", proxy="replicas"}[10m]) > 0
          and on (server) label_replace(
            time() - process_start_time_seconds{job="graphkiln"} > 900, "server", "$1", "instance", "(.*)")
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: The proxy {{ $labels.instance }} dropped {{ $labels.server }}, which has kept running.
          runbook: docs/runbook.md#graphkilnreplicadropped
